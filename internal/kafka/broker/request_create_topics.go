package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopics, versions 0 to 6, makes topics with their partitions and settings. The replication factor can
// only be 1. A directory that mkdir has made, and that has no partition yet, does not count as a topic.
//
// From version 5 the response has the topic's settings. Version 7 adds topic ids, which topicfs lacks.
func init() { register(kmsg.CreateTopics, 0, 6, (*connection).createTopics) }

func (c *connection) createTopics(request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
	for _, topic := range request.Topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		count, config, err := planTopic(topic)
		if t, missing := c.Store.Topic(topic.Topic); missing == nil && t.PartitionCount() > 0 {
			err = errTopicExists(topic.Topic)
		} else if err == nil && !request.ValidateOnly {
			c.topicsMu.Lock()
			err = c.makeTopic(topic.Topic, count, config)
			c.topicsMu.Unlock()
		}
		result.Topic = topic.Topic
		if err == nil {
			result.NumPartitions = int32(count)
			result.ReplicationFactor = 1
			result.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
			for _, setting := range c.settingsOf(topic.Topic) {
				result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: setting.Name, Value: setting.Value, Source: int8(setting.Source)})
			}
		}
		result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

// planTopic checks what a client asks of a new topic.
func planTopic(topic kmsg.CreateTopicsRequestTopic) (partitions int, config map[string]string, err error) {
	const unset = -1
	if err := checkTopicName(topic.Topic); err != nil {
		return 0, nil, err
	}
	config = map[string]string{}
	for _, setting := range topic.Configs {
		if err := addSetting(config, setting.Name, setting.Value); err != nil {
			return 0, nil, err
		}
	}
	for _, placed := range topic.ReplicaAssignment {
		if err := checkReplicas(placed.Replicas); err != nil {
			return 0, nil, err
		}
	}
	if topic.ReplicationFactor != 1 && topic.ReplicationFactor != unset {
		return 0, nil, refuse(kerr.InvalidReplicationFactor, "topicfs is one broker, so the replication factor is 1")
	}
	partitions = int(topic.NumPartitions)
	if partitions == unset {
		partitions = max(1, len(topic.ReplicaAssignment))
	}
	if partitions < 1 || partitions > maxPartitions {
		return 0, nil, refuse(kerr.InvalidPartitions, "a topic is made with 1 to %d partitions", maxPartitions)
	}
	return partitions, config, nil
}
