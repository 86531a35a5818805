package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"topicfs/engine"
)

func init() { register(kmsg.OffsetCommit, 2, 8, (*connection).offsetCommit) }

func (c *connection) offsetCommit(request *kmsg.OffsetCommitRequest) kmsg.Response {
	const syncsAtOnce = 16
	response := request.ResponseKind().(*kmsg.OffsetCommitResponse)
	refused := c.groups.mayCommit(claim{request.Group, request.MemberID, textOf(request.InstanceID), request.Generation})
	var commits errgroup.Group
	commits.SetLimit(syncsAtOnce)
	for _, topic := range request.Topics {
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(topic.Partitions))
		for i, part := range topic.Partitions {
			commits.Go(func() error {
				results[i].Partition, results[i].ErrorCode = part.Partition, c.commit(request.Group, topic.Topic, part, refused)
				return nil
			})
		}
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, Partitions: results})
	}
	_ = commits.Wait()
	return response
}

func (c *connection) commit(group, topic string, part kmsg.OffsetCommitRequestTopicPartition, refused error) int16 {
	_, err := c.partition(topic, part.Partition)
	isGap := errors.Is(err, errGap)
	switch {
	case err != nil && !isGap:
	case refused != nil:
		return codeOf(refused)
	case isGap && part.Offset == 0 && c.ReadOnly():
		return 0 // It will never have a record, so there is nothing to keep.
	default:
		err = c.saveOffset(group, topic, part)
	}
	if code := c.code(pathOf(topic, part.Partition), err); code != kerr.KafkaStorageError.Code {
		return code
	}
	return kerr.CoordinatorNotAvailable.Code // consumers know this one, and try again
}

func (c *connection) saveOffset(group, topic string, part kmsg.OffsetCommitRequestTopicPartition) error {
	note := textOf(part.Metadata)
	if len(note) > maxNote {
		return refuse(kerr.OffsetMetadataTooLarge, "an offset's metadata may take %d bytes", maxNote)
	}
	log, err := c.partitionToChange(topic, part.Partition, func(*engine.Topic) error { return checkOffsetInGap(part.Offset) })
	if err != nil {
		return err
	}
	return c.offsets.save(place{topic, log}, group, part.Offset, note)
}
