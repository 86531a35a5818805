package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// StreamsGroupHeartbeat, versions 0 and 1, is always refused, as by a Kafka that has Streams groups turned off.
// It is advertised so that such an application sends it, and the user finds the cause in .errors.
func init() { register(kmsg.StreamsGroupHeartbeat, 0, 1, (*connection).streamsGroupHeartbeat) }

func (c *connection) streamsGroupHeartbeat(request *kmsg.StreamsGroupHeartbeatRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.StreamsGroupHeartbeatResponse)
	err := refuse(kerr.UnsupportedVersion, "topicfs has no Streams groups; run Streams with group.protocol=classic")
	response.ErrorCode, response.ErrorMessage = c.explain("", err)
	return response
}
