package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreatePartitions, versions 0 to 3, grows a topic to a count of partitions. The new ones get the owner and
// modes of the others. An assignment of replicas may name only this broker.
func init() { register(kmsg.CreatePartitions, 0, 3, (*connection).createPartitions) }

func (c *connection) createPartitions(request *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreatePartitionsResponse)
	c.topicsMu.Lock()
	defer c.topicsMu.Unlock()
	for _, topic := range request.Topics {
		err := c.growTopic(topic, request.ValidateOnly)
		result := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
		result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *connection) growTopic(topic kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	t, err := c.Store.Topic(topic.Topic)
	if err != nil {
		return err
	}
	for _, placed := range topic.Assignment {
		if err := checkReplicas(placed.Replicas); err != nil {
			return err
		}
	}
	if int(topic.Count) <= partitionsShown(t) || topic.Count > maxPartitions {
		return refuse(kerr.InvalidPartitions, "the topic has %d partitions, and can only grow, up to %d", partitionsShown(t), maxPartitions)
	}
	if validateOnly {
		return nil
	}
	return c.grow(t, int(topic.Count))
}
