package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/kafka/broker/group"
)

// OffsetCommit, versions 2 to 10, saves a group's offsets as the cursors of its name. They are on the disk
// when it answers, unless the store is read-only. An offset may be any number. A client that is not a member may
// commit only while the group has no members and none of its cursors is locked.
//
// Version 6 adds the leader epoch, version 9 is the first for the consumer protocol, and version 10 names topics by id.
func init() { register(kmsg.OffsetCommit, 2, 10, (*connection).offsetCommit) }

// commit is one offset of a request, with the place for its outcome.
type commit struct {
	at      topicPartition
	topicID [16]byte
	cursor  partition.Cursor
	code    *int16
}

func (c *connection) offsetCommit(request *kmsg.OffsetCommitRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetCommitResponse)
	var commits []commit
	for _, topic := range request.Topics {
		t, topicErr := c.topicOfOffsets(topic.Topic, topic.TopicID, request.Version >= 10)
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(topic.Partitions))
		for i, part := range topic.Partitions {
			results[i].Partition = part.Partition
			if topicErr != nil {
				results[i].ErrorCode = codeOf(topicErr)
				continue
			}
			commits = c.appendCommit(commits, t, part.Partition, cursorOf(part.Offset, part.LeaderEpoch, part.Metadata), &results[i].ErrorCode)
		}
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: results})
	}
	who := claimOf(request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refused := c.memberCode(c.groups.MayCommit(who, partitionsOf(commits), request.Version >= 9)); refused != 0 {
		for _, one := range commits {
			*one.code = refused
		}
		return response
	}
	c.saveOffsets(request.Group, commits)
	return response
}

func (s *Server) topicOfOffsets(name string, id [16]byte, isByID bool) (*engine.Topic, error) {
	if isByID {
		return s.Store.TopicByID(id)
	}
	return s.Store.Topic(name)
}

// appendCommit adds an offset to the list, or else sets its code to why its partition can have none.
func (c *connection) appendCommit(commits []commit, t *engine.Topic, number int32, cursor partition.Cursor, code *int16) []commit {
	at, err := c.placeForOffsets(t.Name(), number)
	if err != nil {
		*code = c.commitCode(at, err)
		return commits
	}
	return append(commits, commit{at, t.ID(), cursor, code})
}

func partitionsOf(commits []commit) (partitions []group.Partition) {
	for _, one := range commits {
		partitions = append(partitions, group.Partition{Topic: one.topicID, Number: one.at.number})
	}
	return partitions
}

func cursorOf(offset int64, leaderEpoch int32, metadata *string) partition.Cursor {
	cursor := partition.Cursor{Offset: offset, Note: textOf(metadata)}
	if leaderEpoch >= 0 {
		cursor.Epoch = leaderEpoch
		cursor.HasEpoch = true
	}
	return cursor
}

// withoutLongNotes refuses the offsets whose metadata is too large, and returns the others.
func (c *connection) withoutLongNotes(commits []commit) (others []commit) {
	for _, one := range commits {
		if len(one.cursor.Note) > maxNote {
			*one.code = c.commitCode(one.at, refuse(kerr.OffsetMetadataTooLarge, "an offset's metadata may take %d bytes", maxNote))
		} else {
			others = append(others, one)
		}
	}
	return others
}

// saveOffsets saves several partitions' offsets at a time. Of those for one partition, only the last is saved.
func (c *connection) saveOffsets(id string, commits []commit) {
	const syncsAtOnce = 16
	byPath := map[string][]commit{}
	for _, one := range c.withoutLongNotes(commits) {
		byPath[one.at.path()] = append(byPath[one.at.path()], one)
	}
	var saves errgroup.Group
	saves.SetLimit(syncsAtOnce)
	for _, same := range byPath {
		saves.Go(func() error {
			last := same[len(same)-1]
			code := c.commitCode(last.at, c.saveOffset(id, last))
			for _, one := range same {
				*one.code = code
			}
			return nil
		})
	}
	_ = saves.Wait()
}

func (c *connection) saveOffset(id string, one commit) (err error) {
	if one.at.log == nil && !c.ReadOnly() {
		one.at.log, err = c.partitionToChange(one.at.topic, one.at.number, func(*engine.Topic) error { return nil })
		if err != nil {
			return err
		}
	}
	return c.offsets.save(one.at, id, one.cursor)
}

func (c *connection) commitCode(at topicPartition, err error) int16 {
	if code := c.code(at.path(), err); code != kerr.KafkaStorageError.Code {
		return code
	}
	return kerr.CoordinatorNotAvailable.Code // Consumers retry a commit after this code, but not after a storage error.
}
