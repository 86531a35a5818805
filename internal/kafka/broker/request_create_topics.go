package broker

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
)

// CreateTopics, versions 0 to 7, makes topics with their partitions and settings. The replication factor can
// only be 1. A directory that mkdir has made, and that has no partition yet, does not count as a topic.
//
// From version 5 the response has the topic's settings, and from version 7 its id.
func init() { register(kmsg.CreateTopics, 0, 7, (*connection).createTopics) }

// leftToBroker stands for a count of partitions or replicas that the client does not choose.
const leftToBroker = -1

func (c *connection) createTopics(request *kmsg.CreateTopicsRequest) kmsg.Response {
	if request.ValidateOnly { // This costs a client little, and each topic's answer has all of its settings.
		return describing((*connection).createEach)(c, request)
	}
	return c.createEach(request)
}

func (c *connection) createEach(request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
	topics, isRepeated := firstOfEach(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	total := 0
	for _, topic := range topics {
		total += max(0, c.partitionsAskedFor(topic))
	}
	taken := c.namesInMetrics()
	for _, topic := range topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = topic.Topic
		result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		var err error
		switch {
		case isRepeated[topic.Topic]:
			err = errRepeated(topic.Topic)
		case total > maxPartitions:
			err = errTooManyPartitions
		default:
			err = c.createTopic(topic, taken, request.ValidateOnly, &result)
		}
		result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *connection) partitionsAskedFor(topic kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(topic.ReplicaAssignment) > 0:
		return len(topic.ReplicaAssignment)
	case topic.NumPartitions == leftToBroker:
		return c.defaultPartitions()
	}
	return int(topic.NumPartitions)
}

// nameInMetrics is what Kafka's metrics call a topic. Kafka lets no two topics share that.
func nameInMetrics(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

// namesInMetrics returns the topics' names by nameInMetrics.
func (c *connection) namesInMetrics() map[string]string {
	names := map[string]string{}
	for _, t := range c.Store.Topics() {
		if t.PartitionCount() > 0 {
			names[nameInMetrics(t.Name())] = t.Name()
		}
	}
	return names
}

// createTopic fills in result if it succeeds.
func (c *connection) createTopic(topic kmsg.CreateTopicsRequestTopic, taken map[string]string, validateOnly bool, result *kmsg.CreateTopicsResponseTopic) error {
	own, err := c.checkNewTopic(topic, taken)
	if err != nil {
		return err
	}
	count := c.partitionsAskedFor(topic)
	var shown map[string]string
	if validateOnly {
		defaults := c.Store.Defaults()
		shown = settings.Resolve(defaults, own).Shown(defaults, own)
		result.TopicID = datadir.NewTopicID() // Kafka too gives an id that no topic will have.
	} else {
		c.topicsMu.Lock()
		defer c.topicsMu.Unlock()
		if err := c.makeTopic(topic.Topic, count, own); err != nil {
			return err
		}
		t, err := c.Store.Topic(topic.Topic)
		if err != nil {
			return err
		}
		shown = t.Config()
		own = t.OwnConfig()
		result.TopicID = t.ID()
	}
	result.NumPartitions = int32(count)
	result.ReplicationFactor = 1
	for _, s := range c.topicSettings(shown, own) {
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: s.Name, Value: s.Value, Source: int8(s.Source)})
	}
	return nil
}

// checkNewTopic returns the topic's own settings. It looks for faults in the order that Kafka does.
func (c *connection) checkNewTopic(topic kmsg.CreateTopicsRequestTopic, taken map[string]string) (map[string]string, error) {
	if topic.Topic == "__cluster_metadata" {
		return nil, refuse(kerr.InvalidRequest, "%s is the name of a broker's own log", topic.Topic)
	}
	if err := checkTopicName(topic.Topic); err != nil {
		return nil, err
	}
	if _, err := c.shownTopic(topic.Topic); err == nil {
		return nil, errTopicExists(topic.Topic)
	}
	if other := taken[nameInMetrics(topic.Topic)]; other != "" && other != topic.Topic {
		return nil, refuse(kerr.InvalidTopicException, "the name collides with the topic %s, since Kafka's metrics do not tell . from _", other)
	}
	given := map[string]*string{}
	for _, s := range topic.Configs {
		given[s.Name] = s.Value
	}
	own, err := checkSettings(given)
	if err != nil {
		return nil, err
	}
	if err := c.checkTogether(own); err != nil {
		return nil, err
	}
	if err := checkPlacement(topic); err != nil {
		return nil, err
	}
	if c.ReadOnly() {
		return nil, partition.ErrReadOnly
	}
	return own, nil
}

// checkPlacement checks the counts of partitions and replicas, or the assignment that stands for both.
func checkPlacement(topic kmsg.CreateTopicsRequestTopic) error {
	replicas, partitions := topic.ReplicationFactor, topic.NumPartitions
	switch {
	case len(topic.ReplicaAssignment) > 0 && (replicas != leftToBroker || partitions != leftToBroker):
		return refuse(kerr.InvalidRequest, "with an assignment of replicas, the counts of partitions and replicas must be -1")
	case replicas < 1 && replicas != leftToBroker:
		return refuse(kerr.InvalidReplicationFactor, "the replication factor must be 1, or -1 for the default")
	case partitions < 1 && partitions != leftToBroker:
		return refuse(kerr.InvalidPartitions, "a topic is made with 1 to %d partitions, or -1 for the default", maxPartitions)
	case replicas > 1:
		return refuse(kerr.InvalidReplicationFactor, "topicfs is one broker, so the replication factor is 1")
	}
	isPlaced := make([]bool, len(topic.ReplicaAssignment))
	for _, placed := range topic.ReplicaAssignment {
		if placed.Partition < 0 || int(placed.Partition) >= len(isPlaced) || isPlaced[placed.Partition] {
			return refuse(kerr.InvalidReplicaAssignment, "the assignment must name each partition from 0 to %d once", len(isPlaced)-1)
		}
		isPlaced[placed.Partition] = true
		if err := checkReplicas(placed.Replicas); err != nil {
			return err
		}
	}
	return nil
}
