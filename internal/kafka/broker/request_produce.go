package broker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// Produce, versions 0 to 13, checks a producer's batch and stores it, still compressed. An idempotent
// producer's retry is stored only once. A transactional producer is refused. With acks=0 there is no
// response, so a refusal closes the connection.
//
// Versions 0 to 2 are offered because librdkafka would otherwise compress with nothing but zstd. Version 13
// names topics by id.
func init() { register(kmsg.Produce, 0, 13, (*connection).produce) }

const produceByID = 13

func (c *connection) produce(request *kmsg.ProduceRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	for _, topic := range request.Topics {
		answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		name, noTopic := c.topicName(topic.Topic, topic.TopicID, request.Version >= produceByID)
		for _, part := range topic.Partitions {
			result := kmsg.NewProduceResponseTopicPartition()
			result.Partition, result.BaseOffset = part.Partition, -1
			var err error
			switch {
			case request.TransactionID != nil:
				err = errNoTransactions
			case request.Acks < -1 || request.Acks > 1:
				err = refuse(kerr.InvalidRequiredAcks, "acks is 0, 1 or all")
			case noTopic != nil:
				err = noTopic
			default:
				err = c.produceTo(name, part.Records, &result)
			}
			result.ErrorCode, result.ErrorMessage = c.explain(pathOf(name, part.Partition), err)
			if err != nil && request.Acks == 0 {
				c.hangUp = err // A producer that takes no response can be told in no other way.
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	c.producedAt = time.Now()
	if request.Acks == 0 {
		return nil
	}
	return response
}

// produceTo stores batches in the result's partition, and fills in its offsets.
func (c *connection) produceTo(topic string, batches []byte, result *kmsg.ProduceResponseTopicPartition) error {
	log, err := c.partitionToChange(topic, result.Partition, func(t *engine.Topic) error { return c.checkFirstProduce(t, batches) })
	if err != nil {
		return err
	}
	receipt, err := log.Produce(c.ctx, batches)
	result.LogStartOffset = log.Start()
	if err == nil {
		result.BaseOffset = receipt.Offset
		result.LogAppendTime = receipt.Time
	}
	return err
}

// checkFirstProduce returns the error that a new partition of the topic would give for the batches.
func (c *connection) checkFirstProduce(t *engine.Topic, batches []byte) error {
	set := settings.Resolve(t.Config())
	batches, checked, err := admit.Produced(batches, &set, c.Clock.Now().UnixMilli())
	if err != nil {
		return err
	}
	first := record.Batch(batches[:checked[0].Size])
	if first.IsIdempotent() {
		// The partition is made even if the disk has no room. The producer will retry a refused batch, and
		// only a partition can track its sequence numbers, so that later batches do not overtake that one.
		return nil
	}
	return t.CheckRoomForPartition(len(batches))
}
