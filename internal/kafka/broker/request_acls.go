package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeACLs, CreateACLs and DeleteACLs, versions 0 to 3, answer as a Kafka broker with no authorizer does.
func init() {
	register(kmsg.DescribeACLs, 0, 3, (*connection).describeACLs)
	register(kmsg.CreateACLs, 0, 3, (*connection).createACLs)
	register(kmsg.DeleteACLs, 0, 3, (*connection).deleteACLs)
}

var errNoACLs = refuse(kerr.SecurityDisabled, "topicfs has no ACLs; whoever may connect may do everything")

// describeACLs reports nothing in .errors, since MirrorMaker and consoles ask all the time.
func (*connection) describeACLs(request *kmsg.DescribeACLsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeACLsResponse)
	response.ErrorCode = codeOf(errNoACLs)
	response.ErrorMessage = new(errNoACLs.Error())
	return response
}

func (c *connection) createACLs(request *kmsg.CreateACLsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.CreateACLsResponse)
	code, message := c.explain("", errNoACLs)
	for range request.Creations {
		response.Results = append(response.Results, kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return response
}

func (c *connection) deleteACLs(request *kmsg.DeleteACLsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteACLsResponse)
	code, message := c.explain("", errNoACLs)
	for range request.Filters {
		response.Results = append(response.Results, kmsg.DeleteACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return response
}
