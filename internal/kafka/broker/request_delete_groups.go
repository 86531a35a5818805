package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
	"topicfs/internal/syntax/name"
)

// DeleteGroups, versions 0 to 3, removes a group's cursors from every partition, and takes its offsets out of open
// transactions. It is refused while the group has members, or one of its cursors is locked.
//
// Version 3 adds a message to each error.
func init() { register(kmsg.DeleteGroups, 0, 3, (*connection).deleteGroups) }

func (c *connection) deleteGroups(request *kmsg.DeleteGroupsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteGroupsResponse)
	saved, storeErr := c.partitionsOfGroups(request.Groups)
	for _, id := range distinct(request.Groups) {
		err := storeErr
		if err == nil {
			err = c.deleteGroup(id, saved[id])
		}
		result := kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.groupCode(err)}
		if err != nil {
			result.ErrorMessage = new(err.Error())
		}
		response.Groups = append(response.Groups, result)
	}
	return response
}

func (c *connection) deleteGroup(id string, partitions []topicPartition) error {
	hasMembers, isLocked := c.Shared.UsersOf(name.CursorOf(id))
	if isLocked {
		return group.RefuseLocked(kerr.NonEmptyGroup, id)
	}
	if hasMembers {
		return kerr.NonEmptyGroup
	}
	transactions := c.Store.Transactions()
	if len(partitions) == 0 && !c.groups.Knows(id) && !transactions.HasOffsets(name.CursorOf(id)) {
		return kerr.GroupIDNotFound
	}
	if err := transactions.DropOffsets(name.CursorOf(id), func(string) bool { return true }); err != nil {
		return err
	}
	for _, at := range partitions {
		if err := c.offsets.remove(at, id); err != nil {
			return err
		}
	}
	c.groups.Delete(id)
	return nil
}
