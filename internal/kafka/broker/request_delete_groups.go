package broker

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DeleteGroups, versions 0 to 2, removes a group's cursors from every partition. It is refused while the
// group has members, or one of its cursors is locked.
func init() { register(kmsg.DeleteGroups, 0, 2, (*connection).deleteGroups) }

func (c *connection) deleteGroups(request *kmsg.DeleteGroupsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteGroupsResponse)
	for _, id := range distinct(request.Groups) {
		partitions, err := c.partitionsOfIdleGroup(id)
		for _, at := range partitions {
			removeErr := c.offsets.remove(at, id)
			err = cmp.Or(err, removeErr)
		}
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.groupCode(err)})
	}
	return response
}
