package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
)

// DeleteTopics, versions 0 to 6, deletes topics with all their records.
//
// Version 6 can name a topic by its id.
func init() { register(kmsg.DeleteTopics, 0, 6, (*connection).deleteTopics) }

func (c *connection) deleteTopics(request *kmsg.DeleteTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteTopicsResponse)
	topics := request.Topics
	for _, name := range request.TopicNames {
		topics = append(topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	for _, topic := range topics {
		result := kmsg.DeleteTopicsResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		err := c.deleteTopic(&result)
		result.ErrorCode, result.ErrorMessage = c.explain(textOf(result.Topic), err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

// deleteTopic deletes the topic whose name or id the result has, and fills in the other. It removes the highest
// partition first, so that a crash leaves a topic with no gaps.
func (c *connection) deleteTopic(result *kmsg.DeleteTopicsResponseTopic) error {
	isByID := result.TopicID != [16]byte{}
	if isByID == (result.Topic != nil) {
		return refuse(kerr.InvalidRequest, "a topic to delete is given by either its name or its id")
	}
	c.topicsMu.Lock()
	defer c.topicsMu.Unlock()
	topic, err := c.topicName(textOf(result.Topic), result.TopicID, isByID)
	if err != nil {
		return err
	}
	t, err := c.Store.Topic(topic)
	if err != nil {
		return err
	}
	result.Topic = &topic
	result.TopicID = t.ID()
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
