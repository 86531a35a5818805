package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DeleteRecords, versions 0 to 2, moves a partition's start up to an offset, or with -1 to its end. It is
// refused on a topic that is only compacted, where it would take the latest values of keys.
func init() { register(kmsg.DeleteRecords, 0, 2, (*connection).deleteRecords) }

func (c *connection) deleteRecords(request *kmsg.DeleteRecordsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteRecordsResponse)
	for _, topic := range request.Topics {
		answer := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			start, err := c.deleteBefore(topic.Topic, part.Partition, part.Offset)
			result := kmsg.DeleteRecordsResponseTopicPartition{Partition: part.Partition, LowWatermark: start, ErrorCode: c.code(pathOf(topic.Topic, part.Partition), err)}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// deleteBefore returns the partition's new start, or -1 with an error.
func (c *connection) deleteBefore(topic string, number int32, offset int64) (int64, error) {
	const all = -1
	log, err := c.partition(topic, number)
	switch {
	case errors.Is(err, errGap) && (offset == all || offset == 0):
		return 0, nil
	case errors.Is(err, errGap):
		return -1, kerr.OffsetOutOfRange
	case err != nil:
		return -1, err
	}
	if set := log.Settings(); set.Compact && !set.Delete {
		return -1, refuse(kerr.PolicyViolation, "the topic's cleanup.policy is compact; add delete to it first")
	}
	if offset < all {
		return -1, kerr.OffsetOutOfRange
	}
	if offset == all {
		offset = log.End()
	}
	if err := log.DeleteBefore(offset); err != nil {
		return -1, err
	}
	return log.Start(), nil
}
