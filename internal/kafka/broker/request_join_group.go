package broker

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// JoinGroup, versions 0 to 7, adds a member to a group, and answers once every member has joined. The
// leader's answer has all the members' subscriptions.
//
// Version 1 adds the rebalance time-out. From version 4 a new member first gets only its id, and must ask
// again with it, so a client that never hears the answer leaves no member behind. Version 5 adds static
// members.
func init() { register(kmsg.JoinGroup, 0, 7, (*connection).joinGroup) }

func (c *connection) joinGroup(request *kmsg.JoinGroupRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.JoinGroupResponse)
	joiner, size := newMember(request, c.clientID, c.clientHost)
	result := joined{memberID: request.MemberID}
	switch {
	case request.Group == "":
		result.err = kerr.InvalidGroupID
	case joiner.SessionTimeout < minSession || joiner.SessionTimeout > maxSession:
		result.err = kerr.InvalidSessionTimeout
	case size > maxSubscription:
		result.err = refuse(kerr.InvalidRequest, "a member's subscription takes %d bytes, and the limit is %d", size, maxSubscription)
	default:
		result = await(c.ctx, c.groups.join(request.Group, request.ProtocolType, joiner, request.Version >= 4), joined{err: kerr.NotCoordinator})
	}
	if errors.As(result.err, new(refusal)) {
		c.code("", result.err)
	}
	response.ErrorCode = codeOf(result.err)
	response.MemberID = result.memberID
	response.Generation = -1
	response.Protocol = new("")
	if result.err == nil {
		response.Generation = result.generation
		response.ProtocolType = &request.ProtocolType
		response.Protocol = &result.protocol
		response.LeaderID, response.Members = result.leader, result.members
	}
	return response
}

// newMember returns the member that a request describes, and the memory that it takes. It copies the
// metadata, because the request's buffer is reused.
func newMember(request *kmsg.JoinGroupRequest, clientID, host string) (m *member, size int) {
	m = &member{
		ID: request.MemberID, Instance: textOf(request.InstanceID), ClientID: clientID, Host: host,
		SessionTimeout: time.Duration(request.SessionTimeoutMillis) * time.Millisecond, RebalanceTimeout: time.Duration(request.RebalanceTimeoutMillis) * time.Millisecond,
	}
	if request.Version == 0 {
		m.RebalanceTimeout = m.SessionTimeout
	}
	for _, p := range request.Protocols {
		m.Protocols = append(m.Protocols, protocol{p.Name, bytes.Clone(p.Metadata)})
		size = size + decodedExpansion + len(p.Name) + len(p.Metadata)
	}
	return m, size
}

func await[T any](ctx context.Context, result <-chan T, ifStopped T) T {
	select {
	case r := <-result:
		return r
	case <-ctx.Done():
		return ifStopped
	}
}
