package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
	"topicfs/internal/syntax/name"
)

// OffsetDelete, version 0, removes a group's cursors from some partitions, and takes those offsets out of open
// transactions. It is refused for a topic that the group's members subscribe to, and while one of its cursors is locked.
func init() { register(kmsg.OffsetDelete, 0, 0, (*connection).offsetDelete) }

func (c *connection) offsetDelete(request *kmsg.OffsetDeleteRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetDeleteResponse)
	isSubscribed, err := c.groups.Subscriptions(request.Group)
	if err == nil {
		err = c.checkOffsetsRemovable(request.Group)
	}
	if err != nil {
		response.ErrorCode = c.groupCode(err)
		return response
	}
	isRemoved := map[string]bool{}
	for _, topic := range request.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			at, err := c.placeForOffsets(topic.Topic, part.Partition)
			if err == nil && isSubscribed(topic.Topic) {
				err = refuse(kerr.GroupSubscribedToTopic, "the group's members read the topic")
			} else if err == nil {
				err = c.offsets.remove(at, request.Group)
			}
			isRemoved[at.path()] = err == nil
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: part.Partition, ErrorCode: c.code(at.path(), err)})
		}
		response.Topics = append(response.Topics, answer)
	}
	err = c.Store.Transactions().DropOffsets(name.CursorOf(request.Group), func(path string) bool { return isRemoved[path] })
	response.ErrorCode = c.groupCode(err)
	return response
}

func (c *connection) checkOffsetsRemovable(id string) error {
	if id == "" {
		return kerr.InvalidGroupID
	}
	if _, isLocked := c.Shared.UsersOf(name.CursorOf(id)); isLocked {
		return group.RefuseLocked(kerr.NonEmptyGroup, id)
	}
	if c.groups.Knows(id) || c.Store.Transactions().HasOffsets(name.CursorOf(id)) {
		return nil
	}
	saved, err := c.partitionsOfGroups([]string{id})
	if err == nil && len(saved) == 0 {
		return kerr.GroupIDNotFound
	}
	return err
}
