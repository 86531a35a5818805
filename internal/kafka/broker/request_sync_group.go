package broker

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SyncGroup, versions 0 to 5, ends a rebalance. The leader's request has every member's assignment, and each
// member's request waits for that and is answered with its own.
func init() { register(kmsg.SyncGroup, 0, 5, (*connection).syncGroup) }

func (c *connection) syncGroup(request *kmsg.SyncGroupRequest) kmsg.Response {
	assignments := map[string][]byte{}
	for _, a := range request.GroupAssignment {
		assignments[a.MemberID] = bytes.Clone(a.MemberAssignment)
	}
	who := claim{request.Group, request.MemberID, textOf(request.InstanceID), request.Generation}
	result := await(c.ctx, c.groups.sync(who, assignments), synced{err: kerr.NotCoordinator})
	response := request.ResponseKind().(*kmsg.SyncGroupResponse)
	response.ErrorCode = codeOf(result.err)
	response.MemberAssignment = result.assignment
	if result.err == nil {
		response.ProtocolType = &result.protocolType
		response.Protocol = &result.protocol
	}
	return response
}
