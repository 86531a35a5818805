package broker

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() { register(kmsg.CreatePartitions, 0, 3, (*connection).createPartitions) }

func (c *connection) createPartitions(request *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreatePartitionsResponse)
	c.layout.Lock()
	defer c.layout.Unlock()
	for _, topic := range request.Topics {
		t, err := c.Store.Topic(topic.Topic)
		for _, placed := range topic.Assignment {
			err = cmp.Or(err, checkReplicas(placed.Replicas))
		}
		if err == nil && (int(topic.Count) <= widthOf(t) || topic.Count > maxPartitions) {
			err = refuse(kerr.InvalidPartitions, "the topic has %d partitions, and can only grow, up to %d", widthOf(t), maxPartitions)
		} else if err == nil && !request.ValidateOnly {
			err = c.grow(t, int(topic.Count))
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
		result.ErrorCode, result.ErrorMessage = c.explain(topic.Topic, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}
