package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
)

// DeleteTopics, versions 0 to 6, deletes topics with all their records. As in Kafka, one that is named twice is kept.
//
// Version 6 can name a topic by its id.
func init() { register(kmsg.DeleteTopics, 0, 6, (*connection).deleteTopics) }

func (c *connection) deleteTopics(request *kmsg.DeleteTopicsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteTopicsResponse)
	topics := request.Topics
	for _, name := range request.TopicNames {
		topics = append(topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	mentions := map[deletionTarget]int{}
	var targets []deletionTarget
	for _, topic := range topics {
		target := c.targetOf(topic)
		targets = append(targets, target)
		mentions[target]++
	}
	for i, topic := range topics {
		result := kmsg.DeleteTopicsResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		var err error
		switch mentions[targets[i]] {
		case 0: // An earlier mention has had the answer.
			continue
		case 1:
			err = c.deleteTopic(&result)
		default:
			err = refuse(kerr.InvalidRequest, "DeleteTopics names the topic more than once")
		}
		delete(mentions, targets[i])
		result.ErrorCode, result.ErrorMessage = c.explain(textOf(result.Topic), err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

// deletionTarget is equal for two mentions of one topic, even if only one of them is by its id.
type deletionTarget struct {
	name string
	id   [16]byte
}

func (c *connection) targetOf(topic kmsg.DeleteTopicsRequestTopic) deletionTarget {
	if t, err := c.Store.TopicByID(topic.TopicID); err == nil && topic.Topic == nil {
		return deletionTarget{name: t.Name()}
	}
	return deletionTarget{textOf(topic.Topic), topic.TopicID}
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
