package broker

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
)

// SyncGroup, versions 0 to 5, ends a rebalance. The leader's request has every member's assignment, and each
// member's request waits for that and is answered with its own.
func init() { register(kmsg.SyncGroup, 0, 5, (*connection).syncGroup) }

func (c *connection) syncGroup(request *kmsg.SyncGroupRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.SyncGroupResponse)
	if request.Version >= 5 && (request.ProtocolType == nil || request.Protocol == nil) { // That version must name both.
		response.ErrorCode = kerr.InconsistentGroupProtocol.Code
		return response
	}
	assignments := map[string][]byte{}
	for _, a := range request.GroupAssignment {
		assignments[a.MemberID] = bytes.Clone(a.MemberAssignment)
	}
	syncer := group.Syncer{
		Claim:        claimOf(request.Group, request.MemberID, request.InstanceID, request.Generation),
		ProtocolType: request.ProtocolType,
		Protocol:     request.Protocol,
		Assignments:  assignments,
	}
	result := await(c.ctx, c.groups.Sync(syncer), group.Synced{Err: kerr.NotCoordinator})
	response.ErrorCode = codeOf(result.Err)
	response.MemberAssignment = result.Assignment
	if result.Err == nil {
		response.ProtocolType = &result.ProtocolType
		response.Protocol = &result.Protocol
	}
	return response
}
