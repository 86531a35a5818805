package broker

import (
	"bytes"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
)

// JoinGroup, versions 0 to 9, adds a classic member to a group, and answers once every member has joined. The
// leader's answer has all the members' subscriptions.
//
// Version 1 adds the rebalance time-out. From version 4 a new member first gets only its id, and must ask
// again with it, so a client that never hears the answer leaves no member behind. Version 5 adds static
// members. From version 9 a static leader that restarts stays the leader, and so goes on watching the topics.
func init() { register(kmsg.JoinGroup, 0, 9, (*connection).joinGroup) }

func (c *connection) joinGroup(request *kmsg.JoinGroupRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.JoinGroupResponse)
	result := await(c.ctx, c.groups.Join(c.joinerOf(request)), group.Joined{Err: kerr.NotCoordinator})
	response.ErrorCode = c.memberCode(result.Err)
	response.MemberID = result.MemberID
	response.Generation = -1
	response.Protocol = new("")
	if result.Err == nil {
		response.Generation = result.Generation
		response.ProtocolType = &request.ProtocolType
		response.Protocol = &result.Protocol
		response.LeaderID = result.Leader
		response.SkipAssignment = result.SkipAssignment
		response.Members = result.Members
	}
	return response
}

// joinerOf copies the metadata, because the request's buffer is reused.
func (c *connection) joinerOf(request *kmsg.JoinGroupRequest) group.Joiner {
	joiner := group.Joiner{
		Claim:             claimOf(request.Group, request.MemberID, request.InstanceID, 0),
		Client:            c.client(),
		SessionTimeout:    time.Duration(request.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout:  time.Duration(request.RebalanceTimeoutMillis) * time.Millisecond,
		ProtocolType:      request.ProtocolType,
		ConfirmsID:        request.Version >= 4,
		CanSkipAssignment: request.Version >= 9,
	}
	if request.Version == 0 {
		joiner.RebalanceTimeout = joiner.SessionTimeout
	}
	for _, p := range request.Protocols {
		joiner.Protocols = append(joiner.Protocols, group.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}
	return joiner
}
