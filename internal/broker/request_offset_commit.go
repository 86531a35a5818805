package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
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
	log, err := c.partition(topic, part.Partition)
	if errors.Is(err, errGap) && part.Offset == 0 && c.ReadOnly() {
		return codeOf(refused) // it will never have a record
	} else if errors.Is(err, errGap) {
		log, err = c.partitionToChange(topic, part.Partition)
	}
	if note := textOf(part.Metadata); err == nil && refused != nil {
		return codeOf(refused)
	} else if err == nil && len(note) > maxNote {
		err = refuse(kerr.OffsetMetadataTooLarge, "an offset's metadata may take %d bytes", maxNote)
	} else if err == nil {
		err = c.offsets.save(place{topic, log}, group, part.Offset, note)
	}
	if code := c.code(pathOf(topic, part.Partition), err); code != kerr.KafkaStorageError.Code {
		return code
	}
	return kerr.CoordinatorNotAvailable.Code // consumers know this one, and try again
}
