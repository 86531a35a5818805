package broker

import "github.com/twmb/franz-go/pkg/kmsg"

// DescribeGroups, versions 0 to 5, returns a group's state and members. A group with no members is Empty if
// it has cursors, and otherwise Dead.
func init() { register(kmsg.DescribeGroups, 0, 5, (*connection).describeGroups) }

func (c *connection) describeGroups(request *kmsg.DescribeGroupsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
	saved, err := c.savedGroups()
	for _, id := range distinct(request.Groups) {
		described, isLive := c.groups.describe(id)
		if !isLive && saved[id] != nil {
			described.State = string(empty)
		} else if !isLive {
			described.State = string(dead)
			described.ErrorCode = c.groupCode(err)
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}
