package broker

import (
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// ListOffsets, versions 1 to 6, returns a partition's start, its end, or the first record that is dated at a
// time or later.
//
// From version 2 a client can ask for the end of the committed records. Version 7 can ask for the record
// with the largest timestamp, which topicfs does not look up.
func init() { register(kmsg.ListOffsets, 1, 6, (*connection).listOffsets) }

func (c *connection) listOffsets(request *kmsg.ListOffsetsRequest) kmsg.Response {
	const latest, earliest = -1, -2
	response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
	for _, topic := range request.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			result := kmsg.ListOffsetsResponseTopicPartition{Partition: part.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: noEpoch}
			log, err := c.partition(topic.Topic, part.Partition)
			switch {
			case errors.Is(err, errGap):
				err = nil
				if part.Timestamp < 0 {
					result.Offset = 0
				}
			case err != nil:
			case part.Timestamp == earliest:
				result.Offset = log.Start()
			case part.Timestamp == latest && request.IsolationLevel == 1:
				result.Offset = log.Bounds().Stable
			case part.Timestamp == latest:
				result.Offset = log.LogEnd()
			case part.Timestamp < 0:
				err = refuse(kerr.UnsupportedVersion, "%d is no time that topicfs can look up", part.Timestamp)
			default:
				result.Offset, result.Timestamp, err = firstRecordFrom(c.ctx, log, part.Timestamp)
			}
			result.ErrorCode = c.code(pathOf(topic.Topic, part.Partition), err)
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// firstRecordFrom finds the first record that is dated since or later. It returns -1 twice if there is none.
func firstRecordFrom(ctx context.Context, log *partition.Partition, since int64) (offset, timestamp int64, err error) {
	for {
		var reader *view.RecordReader
		offset, err = log.OffsetAt(ctx, since)
		if err == nil {
			reader, err = view.NewRecordReader(log, record.Offsets(offset, record.NoEnd))
		}
		if errors.Is(err, syscall.ERANGE) { // Retention has deleted that offset since the look-up.
			continue
		}
		if err != nil {
			return -1, -1, err
		}
		defer reader.Close()
		first, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) || err == nil && first.Timestamp < since {
			return -1, -1, nil
		}
		if err != nil {
			return -1, -1, err
		}
		return first.Offset, first.Timestamp, nil
	}
}
