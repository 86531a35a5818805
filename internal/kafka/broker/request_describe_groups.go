package broker

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
)

// DescribeGroups, versions 0 to 6, returns a classic group's state and members. A name that has only cursors
// is an Empty group. Any other is Dead, and so is a group of the consumer protocol.
//
// From version 6 a Dead group also gets an error.
func init() { register(kmsg.DescribeGroups, 0, 6, describing((*connection).describeGroups)) }

func (c *connection) describeGroups(request *kmsg.DescribeGroupsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
	ids := distinct(request.Groups)
	saved, err := c.partitionsOfGroups(slices.DeleteFunc(slices.Clone(ids), c.groups.Knows))
	for _, id := range ids {
		described := c.groups.DescribeClassic(id)
		switch {
		case described.State != string(group.Dead):
		case saved[id] != nil:
			described.State = string(group.Empty)
		case err != nil:
			described.ErrorCode = c.groupCode(err)
		case request.Version >= 6:
			described.ErrorCode = kerr.GroupIDNotFound.Code
			described.ErrorMessage = new(fmt.Sprintf("there is no classic group %.200q", id))
		}
		if request.IncludeAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = groupOperations
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}
