package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/record"
)

// ListOffsets, versions 1 to 11, returns a partition's start, its end, or the first record that is dated at a
// time or later.
//
// From version 2 a client can ask for the end of the committed records, and from version 7 for the record with
// the largest timestamp. Later versions ask about tiered storage, and learn that all records are local.
func init() { register(kmsg.ListOffsets, 1, 11, (*connection).listOffsets) }

// These stand in the place of a time.
const (
	latest                = -1
	earliest              = -2
	largestTimestamp      = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

// firstVersionOf says from which version on each of them may be used.
var firstVersionOf = map[int64]int16{latest: 1, earliest: 1, largestTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// foundOffset is the answer for one partition.
type foundOffset struct {
	offset, timestamp int64
	epoch             int32
}

var noOffset = foundOffset{-1, record.NoTimestamp, noEpoch}

func (c *connection) listOffsets(request *kmsg.ListOffsetsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
	mentions := map[string]int{}
	for _, topic := range request.Topics {
		for _, part := range topic.Partitions {
			mentions[pathOf(topic.Topic, part.Partition)]++
		}
	}
	for _, topic := range request.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			path := pathOf(topic.Topic, part.Partition)
			found, err := noOffset, refuse(kerr.InvalidRequest, "ListOffsets names the partition more than once")
			if mentions[path] == 1 {
				found, err = c.findOffset(request, topic.Topic, part)
			}
			answer.Partitions = append(answer.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: part.Partition, ErrorCode: c.code(path, err), Offset: found.offset, Timestamp: found.timestamp, LeaderEpoch: found.epoch,
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func (c *connection) findOffset(request *kmsg.ListOffsetsRequest, topic string, part kmsg.ListOffsetsRequestTopicPartition) (foundOffset, error) {
	wanted := part.Timestamp
	if first, isKnown := firstVersionOf[wanted]; wanted < 0 && (!isKnown || request.Version < first) {
		return noOffset, refuse(kerr.UnsupportedVersion, "%d is no time that version %d of ListOffsets can look up", wanted, request.Version)
	}
	log, epoch, err := c.partitionInEpoch(topic, part.Partition, part.CurrentLeaderEpoch)
	isStart := wanted == earliest || wanted == earliestLocal
	switch {
	case errors.Is(err, errGap) && (isStart || wanted == latest):
		return foundOffset{0, record.NoTimestamp, epoch}, nil
	case errors.Is(err, errGap):
		return noOffset, nil
	case err != nil || wanted == latestTiered || wanted == earliestPendingUpload:
		return noOffset, err
	case isStart:
		start := log.Start()
		return foundOffset{start, record.NoTimestamp, log.EpochAt(start)}, nil
	}
	end := log.LogEnd()
	if request.IsolationLevel == readCommitted {
		end = log.Bounds().Stable
	}
	var offset, timestamp int64
	switch wanted {
	case latest:
		return foundOffset{end, record.NoTimestamp, epoch}, nil
	case largestTimestamp:
		offset, timestamp, err = log.Newest(c.ctx)
	default:
		offset, timestamp, err = log.FirstSince(c.ctx, wanted)
	}
	if err != nil || offset < 0 || offset >= end {
		return noOffset, err
	}
	return foundOffset{offset, timestamp, log.EpochAt(offset)}, nil
}
