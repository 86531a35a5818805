package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

// Metadata, versions 0 to 9, describes topics, with this broker as the leader and only replica of every
// partition. A topic that is asked for by name and is missing is made, with one partition.
//
// From version 4 a client can forbid that. Version 10 adds topic ids, which topicfs lacks.
func init() { register(kmsg.Metadata, 0, 9, (*connection).metadata) }

// noEpoch keeps clients from looking for truncation by leader epochs. There is only ever one leader,
// and a log may hold batches that were copied with any epoch.
const noEpoch = -1

var thisBroker = []int32{nodeID}

func (c *connection) metadata(request *kmsg.MetadataRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.MetadataResponse)
	response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: c.host, Port: c.port}}
	response.ClusterID, response.ControllerID = &c.ClusterID, nodeID
	var names []string
	for _, topic := range request.Topics {
		names = append(names, textOf(topic.Topic))
	}
	wantsAll := request.Topics == nil || request.Version == 0 && len(names) == 0
	if wantsAll {
		names = c.Local.Topics()
	}
	mayMake := !wantsAll && (request.AllowAutoTopicCreation || request.Version < 4) && !c.ReadOnly()
	for _, name := range distinct(names) {
		topic := kmsg.NewMetadataResponseTopic()
		topic.Topic = &name
		topic.IsInternal = name == "__consumer_offsets" || name == "__transaction_state" || name == "__cluster_metadata"
		count, err := c.partitionsOf(name, mayMake)
		if wantsAll && errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		}
		topic.ErrorCode = c.code(name, err)
		for number := range count {
			topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: int32(number), Leader: nodeID, LeaderEpoch: noEpoch, Replicas: thisBroker, ISR: thisBroker,
			})
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

// partitionsOf returns how many partitions clients see in a topic. If it has none or is missing, it is made
// when mayMake is set.
func (c *connection) partitionsOf(name string, mayMake bool) (count int, err error) {
	if err := checkTopicName(name); err != nil {
		return 0, err
	}
	t, err := c.Store.Topic(name)
	if err == nil {
		count = partitionsShown(t)
	}
	switch {
	case count > maxPartitions && count > t.PartitionCount():
		return 0, refuse(kerr.InvalidTopicException, "the topic has partition %d, and lacks some below it; clients need them all", count-1)
	case count > 0:
		return count, nil
	case !mayMake:
		return 0, kerr.UnknownTopicOrPartition
	}
	c.topicsMu.Lock()
	err = c.makeTopic(name, 1, nil)
	c.topicsMu.Unlock()
	if err != nil && !errors.Is(err, engine.ErrExists) {
		return 0, err
	}
	return c.partitionsOf(name, false)
}
