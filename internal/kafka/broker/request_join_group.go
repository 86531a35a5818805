package broker

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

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
		// An id must be confirmed, so that a client that never hears the answer leaves no member behind.
		result = await(c.ctx, c.groups.join(request.Group, request.ProtocolType, joiner, request.Version >= 4), joined{err: kerr.NotCoordinator})
	}
	if errors.As(result.err, new(refusal)) {
		c.code("", result.err)
	}
	response.ErrorCode, response.MemberID, response.Generation, response.Protocol = codeOf(result.err), result.memberID, -1, new("")
	if result.err == nil {
		response.Generation, response.ProtocolType, response.Protocol = result.generation, &request.ProtocolType, &result.protocol
		response.LeaderID, response.Members = result.leader, result.members
	}
	return response
}

// newMember copies what it keeps, since the request's memory is used again.
func newMember(request *kmsg.JoinGroupRequest, clientID, host string) (m *member, size int) {
	m = &member{
		ID: request.MemberID, Instance: textOf(request.InstanceID), ClientID: clientID, Host: host,
		SessionTimeout: time.Duration(request.SessionTimeoutMillis) * time.Millisecond, RebalanceTimeout: time.Duration(request.RebalanceTimeoutMillis) * time.Millisecond,
	}
	if request.Version == 0 {
		m.RebalanceTimeout = m.SessionTimeout
	}
	for _, p := range request.Protocols {
		m.Protocols, size = append(m.Protocols, protocol{p.Name, bytes.Clone(p.Metadata)}), size+decodedExpansion+len(p.Name)+len(p.Metadata)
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
