package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SASLHandshake, versions 0 and 1, and SASLAuthenticate, versions 0 to 2, are refused as on a plaintext listener
// of Kafka's. They are offered so that a client which is set up for SASL fails at once, and the cause is reported.
func init() {
	register(kmsg.SASLHandshake, 0, 1, (*connection).saslHandshake)
	register(kmsg.SASLAuthenticate, 0, 2, (*connection).saslAuthenticate)
}

var errNoSASL = refuse(kerr.IllegalSaslState, "topicfs has no SASL; set security.protocol to PLAINTEXT")

func (c *connection) saslHandshake(request *kmsg.SASLHandshakeRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
	response.ErrorCode = c.code("", errNoSASL)
	return response
}

func (c *connection) saslAuthenticate(request *kmsg.SASLAuthenticateRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	response.ErrorCode, response.ErrorMessage = c.explain("", errNoSASL)
	return response
}
