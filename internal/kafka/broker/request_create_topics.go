package broker

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() { register(kmsg.CreateTopics, 0, 6, (*connection).createTopics) }

func (c *connection) createTopics(request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
	for _, topic := range request.Topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		count, config, err := planTopic(topic)
		if t, missing := c.Store.Topic(topic.Topic); missing == nil && t.PartitionCount() > 0 {
			err = errTopicExists(topic.Topic)
		} else if err == nil && !request.ValidateOnly {
			c.layout.Lock()
			err = c.makeTopic(topic.Topic, count, config)
			c.layout.Unlock()
		}
		if result.Topic = topic.Topic; err == nil {
			result.NumPartitions, result.ReplicationFactor, result.Configs = int32(count), 1, []kmsg.CreateTopicsResponseTopicConfig{}
			for _, setting := range c.settingsOf(topic.Topic) {
				result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: setting.Name, Value: setting.Value, Source: int8(setting.Source)})
			}
		}
		result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func planTopic(topic kmsg.CreateTopicsRequestTopic) (partitions int, config map[string]string, err error) {
	const unset = -1
	config, partitions, err = map[string]string{}, int(topic.NumPartitions), checkTopicName(topic.Topic)
	for _, setting := range topic.Configs {
		err = cmp.Or(err, addSetting(config, setting.Name, setting.Value))
	}
	for _, placed := range topic.ReplicaAssignment {
		err = cmp.Or(err, checkReplicas(placed.Replicas))
	}
	if partitions == unset {
		partitions = max(1, len(topic.ReplicaAssignment))
	}
	if topic.ReplicationFactor != 1 && topic.ReplicationFactor != unset {
		err = cmp.Or(err, refuse(kerr.InvalidReplicationFactor, "topicfs is one broker, so the replication factor is 1"))
	}
	if partitions < 1 || partitions > maxPartitions {
		err = cmp.Or(err, refuse(kerr.InvalidPartitions, "a topic is made with 1 to %d partitions", maxPartitions))
	}
	return partitions, config, err
}
