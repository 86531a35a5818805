package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"topicfs/engine"
)

// OffsetCommit, versions 2 to 8, saves a group's offsets as the cursors of its name. They are on the disk
// when it answers, unless the store is read-only. A client that is not a member may commit only while the
// group has no members and none of its cursors is locked.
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
				results[i].Partition = part.Partition
				results[i].ErrorCode = c.commit(request.Group, topic.Topic, part, refused)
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
		return 0 // A read-only store never makes the partition, so there is nothing to save.
	default:
		err = c.saveOffset(group, topic, part)
	}
	if code := c.code(pathOf(topic, part.Partition), err); code != kerr.KafkaStorageError.Code {
		return code
	}
	return kerr.CoordinatorNotAvailable.Code // Consumers retry a commit after this code, but not after a storage error.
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
	return c.offsets.save(topicPartition{topic, log}, group, part.Offset, note)
}
