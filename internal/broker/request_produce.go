package broker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// librdkafka compresses with nothing but zstd unless it is offered version 0.
func init() { register(kmsg.Produce, 0, 11, (*connection).produce) }

func (c *connection) produce(request *kmsg.ProduceRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	for _, topic := range request.Topics {
		answer := kmsg.ProduceResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			result := kmsg.NewProduceResponseTopicPartition()
			result.Partition, result.BaseOffset = part.Partition, -1
			log, err := c.partitionToChange(topic.Topic, part.Partition)
			switch {
			case request.TransactionID != nil:
				err = errNoTransactions
			case request.Acks < -1 || request.Acks > 1:
				err = refuse(kerr.InvalidRequiredAcks, "acks is 0, 1 or all")
			case err == nil:
				result.BaseOffset, err = log.Wire().Produce(c.ctx, part.Records)
				result.LogStartOffset = log.Start()
			}
			if result.ErrorCode, result.ErrorMessage = c.explain(pathOf(topic.Topic, part.Partition), err); err != nil && request.Acks == 0 {
				c.hangUp = err // a producer that wants no answer can be told in no other way
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	if c.producedAt = time.Now(); request.Acks == 0 {
		return nil
	}
	return response
}
