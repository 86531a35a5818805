package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

// Metadata, versions 0 to 13, describes topics, with this broker as the leader and only replica of every
// partition. A topic that is asked for by name and is missing is made.
//
// From version 4 a client can forbid that. Version 7 gives the leader epochs, and version 10 the topics' ids.
// From version 12 a client can ask by id.
func init() { register(kmsg.Metadata, 0, 13, (*connection).metadata) }

// With no ACLs, whoever gets in may do all that applies to a topic or to the cluster.
var (
	topicOperations = operations(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	clusterOperations = operations(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite)
)

func operations(allowed ...kmsg.ACLOperation) (bits int32) {
	for _, operation := range allowed {
		bits |= 1 << operation
	}
	return bits
}

var thisBroker = []int32{nodeID}

func isInternal(topic string) bool {
	return topic == "__consumer_offsets" || topic == "__transaction_state" || topic == "__share_group_state" || topic == "__cluster_metadata"
}

// askedTopic is a topic that a request is about, or why it cannot be described.
type askedTopic struct {
	name  *string // It is nil for an id that no topic has.
	id    [16]byte
	topic *engine.Topic
	err   error
}

func (c *connection) metadata(request *kmsg.MetadataRequest) kmsg.Response {
	wantsAll := request.Topics == nil || request.Version == 0 && len(request.Topics) == 0
	asked := c.findAsked(request)
	return c.describe(request, func() kmsg.Response {
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: c.host, Port: c.port}}
		response.ClusterID = &c.ClusterID
		response.ControllerID = nodeID
		if request.IncludeClusterAuthorizedOperations {
			response.AuthorizedOperations = clusterOperations
		}
		if wantsAll {
			asked = c.allTopics()
		}
		gapsLeft := maxGaps
		for _, a := range asked {
			topic := c.describeTopic(a, &gapsLeft)
			if request.IncludeTopicAuthorizedOperations && topic.Topic != nil {
				topic.AuthorizedOperations = topicOperations
			}
			response.Topics = append(response.Topics, topic)
		}
		return response
	})
}

// findAsked finds each topic that a request names, once, and makes those that are missing if it may.
func (c *connection) findAsked(request *kmsg.MetadataRequest) (asked []askedTopic) {
	type key struct {
		name string
		id   [16]byte
	}
	mayMake := (request.AllowAutoTopicCreation || request.Version < 4) && !c.ReadOnly()
	var keys []key
	for _, topic := range request.Topics {
		k := key{name: textOf(topic.Topic)}
		if topic.TopicID != [16]byte{} {
			k = key{id: topic.TopicID}
		}
		keys = append(keys, k)
	}
	for _, k := range distinct(keys) {
		a := askedTopic{name: &k.name, id: k.id}
		switch {
		case k.id == [16]byte{}:
			a.topic, a.err = c.topicForClients(k.name, mayMake)
		case request.Version < 12:
			a.err = refuse(kerr.InvalidRequest, "Metadata takes a topic's id only from version 12 on")
		default:
			a.name = nil
			a.topic, a.err = c.Store.TopicByID(k.id)
		}
		asked = append(asked, a)
	}
	return asked
}

// allTopics returns the topics that clients see, in order of name.
func (c *connection) allTopics() (all []askedTopic) {
	for _, t := range c.Store.Topics() {
		if t.PartitionCount() > 0 {
			all = append(all, askedTopic{name: new(t.Name()), topic: t})
		}
	}
	return all
}

// topicForClients returns a topic that has partitions. If it has none or is missing, it is made when mayMake is set.
func (c *connection) topicForClients(name string, mayMake bool) (*engine.Topic, error) {
	if err := checkTopicName(name); err != nil {
		return nil, err
	}
	if t, err := c.shownTopic(name); err == nil {
		return t, nil
	}
	if !mayMake || !c.autoCreates() {
		return nil, kerr.UnknownTopicOrPartition
	}
	c.topicsMu.Lock()
	err := c.makeTopic(name, c.defaultPartitions(), nil)
	c.topicsMu.Unlock()
	if err != nil && !errors.Is(err, engine.ErrExists) {
		return nil, err
	}
	return c.topicForClients(name, false)
}

// describeTopic takes the topic's missing partitions from gapsLeft. A few directories could otherwise stand for
// millions of partitions.
func (c *connection) describeTopic(a askedTopic, gapsLeft *int) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic = a.name
	described.TopicID = a.id
	if a.err != nil {
		described.ErrorCode = c.code(textOf(a.name), a.err)
		return described
	}
	t := a.topic
	described.Topic = new(t.Name())
	described.TopicID = t.ID()
	described.IsInternal = isInternal(t.Name())
	count := partitionsShown(t)
	if count == 0 { // It has been deleted since it was found.
		described.ErrorCode = kerr.UnknownTopicOrPartition.Code
		return described
	}
	gaps := count - t.PartitionCount()
	if gaps > 0 && count > maxPartitions || gaps > *gapsLeft {
		described.ErrorCode = c.code(t.Name(), refuse(kerr.InvalidTopicException,
			"the topic has partition %d, and lacks too many below it; clients need them all, so make them", count-1))
		return described
	}
	*gapsLeft -= max(gaps, 0)
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, count)
	for number := range int32(count) {
		described.Partitions[number] = kmsg.MetadataResponseTopicPartition{
			Partition: number, Leader: nodeID, LeaderEpoch: c.leaderEpoch(t, number), Replicas: thisBroker, ISR: thisBroker,
		}
	}
	return described
}
