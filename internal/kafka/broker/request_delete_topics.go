package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
)

func init() { register(kmsg.DeleteTopics, 0, 5, (*connection).deleteTopics) }

func (c *connection) deleteTopics(request *kmsg.DeleteTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteTopicsResponse)
	for _, topic := range request.TopicNames {
		result := kmsg.DeleteTopicsResponseTopic{Topic: &topic}
		result.ErrorCode, result.ErrorMessage = c.explain(topic, c.deleteTopic(topic))
		response.Topics = append(response.Topics, result)
	}
	return response
}

// deleteTopic goes from the last partition, so that a crash leaves a topic that clients can still use.
func (c *connection) deleteTopic(topic string) error {
	c.layout.Lock()
	defer c.layout.Unlock()
	t, err := c.Store.Topic(topic)
	if err != nil {
		return err
	} else if c.ReadOnly() {
		return partition.ErrReadOnly
	}
	numbers := t.Partitions()
	for _, number := range slices.Backward(numbers) {
		if err := t.DropPartition(number); err != nil {
			return err
		}
	}
	if err = c.Store.RemoveTopic(topic); err == nil && c.Shared.TopicRemoved != nil {
		c.Shared.TopicRemoved(topic, numbers)
	}
	return err
}
