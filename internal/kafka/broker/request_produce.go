package broker

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// Produce, versions 0 to 13, checks a producer's batch and stores it, still compressed. An idempotent
// producer's retry is stored only once. With acks=0 there is no response, so a refusal closes the connection.
//
// Versions 0 to 2 are offered because librdkafka would otherwise compress with nothing but zstd. From version 12
// a transactional batch adds its partition to the transaction, and before that it must have been added. Version 13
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
			case request.Acks < -1 || request.Acks > 1:
				err = refuse(kerr.InvalidRequiredAcks, "acks is 0, 1 or all")
			case noTopic != nil:
				err = noTopic
			default:
				err = transactionRefusal(request, textOf(request.TransactionID), c.produceTo(request, name, part.Records, &result))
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
func (c *connection) produceTo(request *kmsg.ProduceRequest, topic string, batches []byte, result *kmsg.ProduceResponseTopicPartition) error {
	who, isTransactional := holderOfBatch(request, batches)
	if isTransactional && request.TransactionID == nil {
		return refuse(kerr.TransactionalIDAuthorizationFailed, "a transactional batch must come with its transactional id")
	}
	log, err := c.partitionToChange(topic, result.Partition, func(t *engine.Topic) error {
		if isTransactional {
			return cmp.Or(c.asHolder(who)(t), c.checkFirstProduce(t, batches))
		}
		return c.checkFirstProduce(t, batches)
	})
	if err != nil {
		return err
	}
	writer := log.Writer
	if isTransactional {
		writer, err = c.writerWithin(who, joiningOf(request), log, record.Batch(batches).Sequence())
		if err != nil {
			return err
		}
	}
	receipt, err := writer.Produce(c.ctx, batches)
	result.LogStartOffset = log.Start()
	if err == nil {
		result.BaseOffset = receipt.Offset
		result.LogAppendTime = receipt.Time
	}
	return err
}

// holderOfBatch returns whose transaction the first batch says that it is part of. The partition checks the batch later.
func holderOfBatch(request *kmsg.ProduceRequest, batches []byte) (_ txn.Claim, isTransactional bool) {
	first := record.Batch(batches)
	if len(first) < record.HeaderSize || !first.Transactional() {
		return txn.Claim{}, false
	}
	return txn.Claim{Name: textOf(request.TransactionID), Producer: first.Producer()}, true
}

// writerWithin returns the writer for a batch of the client's transaction, which starts at a sequence number.
func (s *Server) writerWithin(who txn.Claim, joining txn.Joining, log *partition.Partition, sequence int32) (partition.Writer, error) {
	transaction, err := s.Store.Transactions().Admit(who, joining, log)
	if err != nil {
		return partition.Writer{}, err
	}
	// The batch before this one may have been refused because it could not join yet. It must not be overtaken.
	if _, isOpen := openTransactionOf(log, who.Producer.ID); joining == txn.MayJoin && sequence > 0 && !isOpen {
		err = log.CheckEpochHasBegun(s.ctx, who.Producer)
	}
	return log.Within(transaction), err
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
