package broker

import (
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeProducers, version 0, lists the idempotent producers that a partition remembers, each with its last batch
// and where its open transaction starts.
func init() { register(kmsg.DescribeProducers, 0, 0, describing((*connection).describeProducers)) }

func (c *connection) describeProducers(request *kmsg.DescribeProducersRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeProducersResponse)
	seen := map[string]bool{}
	for _, topic := range request.Topics {
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, number := range topic.Partitions {
			path := pathOf(topic.Topic, number)
			if seen[path] {
				continue
			}
			seen[path] = true
			producers, err := c.producersOf(topic.Topic, number)
			result := kmsg.DescribeProducersResponseTopicPartition{Partition: number, ActiveProducers: producers}
			result.ErrorCode, result.ErrorMessage = c.explain(path, err)
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (c *connection) producersOf(topic string, number int32) (all []activeProducer, _ error) {
	log, err := c.partition(topic, number)
	if errors.Is(err, errGap) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	lastBatches, err := log.Producers(c.ctx)
	byID := map[int64]activeProducer{}
	for id, last := range lastBatches {
		byID[id] = activeProducer{
			ProducerID: id, ProducerEpoch: int32(last.Epoch), LastSequence: (last.Sequence + last.Count - 1) & math.MaxInt32,
			LastTimestamp: last.Time, CoordinatorEpoch: -1, CurrentTxnStartOffset: -1,
		}
	}
	for _, open := range c.Store.Transactions().OpenIn(log) {
		producer, isRemembered := byID[open.Producer.ID]
		if !isRemembered { // The transactions of `topicfs consume` have no sequence numbers.
			producer = activeProducer{ProducerID: open.Producer.ID, LastSequence: -1, LastTimestamp: millisOf(open.Began), CoordinatorEpoch: -1}
		}
		producer.ProducerEpoch = int32(open.Producer.Epoch)
		producer.CurrentTxnStartOffset = open.First
		byID[open.Producer.ID] = producer
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		all = append(all, byID[id])
	}
	return all, err
}
