package broker

import "github.com/twmb/franz-go/pkg/kmsg"

// Heartbeat, versions 0 to 4, keeps a member's session alive, and tells it when a rebalance has begun.
func init() { register(kmsg.Heartbeat, 0, 4, (*connection).heartbeat) }

func (c *connection) heartbeat(request *kmsg.HeartbeatRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.HeartbeatResponse)
	response.ErrorCode = codeOf(c.groups.Heartbeat(claimOf(request.Group, request.MemberID, request.InstanceID, request.Generation)))
	return response
}
