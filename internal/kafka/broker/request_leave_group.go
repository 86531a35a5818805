package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// LeaveGroup, versions 0 to 5, removes members from a group, which starts a rebalance.
//
// From version 3 a request has a list of members, and may name static ones by their instance ids.
func init() { register(kmsg.LeaveGroup, 0, 5, (*connection).leaveGroup) }

func (c *connection) leaveGroup(request *kmsg.LeaveGroupRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.LeaveGroupResponse)
	if request.Group == "" {
		response.ErrorCode = kerr.InvalidGroupID.Code
		return response
	}
	if request.Version < 3 {
		response.ErrorCode = codeOf(c.groups.Leave(claimOf(request.Group, request.MemberID, nil, 0)))
	}
	for _, m := range request.Members {
		err := c.groups.Leave(claimOf(request.Group, m.MemberID, m.InstanceID, 0))
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: codeOf(err)})
	}
	return response
}
