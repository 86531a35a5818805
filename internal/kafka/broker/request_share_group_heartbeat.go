package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ShareGroupHeartbeat, version 1, is always refused, as by a Kafka that has share groups turned off. It is
// advertised so that such a consumer sends it, and the user finds the cause in .errors.
func init() { register(kmsg.ShareGroupHeartbeat, 1, 1, (*connection).shareGroupHeartbeat) }

const noShareGroups = "topicfs has no share groups; use a consumer group"

func (c *connection) shareGroupHeartbeat(request *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ShareGroupHeartbeatResponse)
	response.ErrorCode, response.ErrorMessage = c.explain("", refuse(kerr.UnsupportedVersion, noShareGroups))
	return response
}
