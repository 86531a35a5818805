package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
)

// CreatePartitions, versions 0 to 3, grows a topic to a count of partitions. The new ones get the owner and
// modes of the others. An assignment of replicas may name only this broker.
func init() { register(kmsg.CreatePartitions, 0, 3, (*connection).createPartitions) }

func (c *connection) createPartitions(request *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreatePartitionsResponse)
	topics, isRepeated := firstOfEach(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	c.topicsMu.Lock()
	defer c.topicsMu.Unlock()
	total := 0
	for _, topic := range topics {
		if t, err := c.shownTopic(topic.Topic); err == nil {
			total += max(0, int(topic.Count)-partitionsShown(t))
		}
	}
	for _, topic := range topics {
		var err error
		switch {
		case isRepeated[topic.Topic]:
			err = errRepeated(topic.Topic)
		case total > maxPartitions:
			err = errTooManyPartitions
		default:
			err = c.growTopic(topic, request.ValidateOnly)
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
		result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *connection) growTopic(topic kmsg.CreatePartitionsRequestTopic, validateOnly bool) error {
	t, err := c.shownTopic(topic.Topic)
	if err != nil {
		return err
	}
	added := int(topic.Count) - partitionsShown(t)
	if added <= 0 || topic.Count > maxPartitions {
		return refuse(kerr.InvalidPartitions, "the topic has %d partitions, and can only grow, up to %d", partitionsShown(t), maxPartitions)
	}
	if topic.Assignment != nil && len(topic.Assignment) != added {
		return refuse(kerr.InvalidReplicaAssignment, "the topic would get %d more partitions, but the assignment has %d", added, len(topic.Assignment))
	}
	for _, placed := range topic.Assignment {
		if err := checkReplicas(placed.Replicas); err != nil {
			return err
		}
	}
	if c.ReadOnly() {
		return partition.ErrReadOnly
	}
	if validateOnly {
		return nil
	}
	return c.grow(t, int(topic.Count))
}
