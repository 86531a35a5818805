package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
)

// DeleteTopics, versions 0 to 5, deletes topics with all their records.
//
// Version 6 adds topic ids, which topicfs lacks.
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

// deleteTopic removes the highest partition first, so that a crash leaves a topic with no gaps.
func (c *connection) deleteTopic(topic string) error {
	c.topicsMu.Lock()
	defer c.topicsMu.Unlock()
	t, err := c.Store.Topic(topic)
	if err != nil {
		return err
	}
	if c.ReadOnly() {
		return partition.ErrReadOnly
	}
	numbers := t.Partitions()
	for _, number := range slices.Backward(numbers) {
		if err := t.DropPartition(number); err != nil {
			return err
		}
	}
	err = c.Store.RemoveTopic(topic)
	if err == nil && c.Shared.TopicRemoved != nil {
		c.Shared.TopicRemoved(topic, numbers)
	}
	return err
}
