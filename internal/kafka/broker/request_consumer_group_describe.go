package broker

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ConsumerGroupDescribe, versions 0 and 1, returns the state and the members of a group that runs the consumer
// protocol. Any other group is not found, and tools then try DescribeGroups.
//
// Version 1 says which protocol each member speaks.
func init() {
	register(kmsg.ConsumerGroupDescribe, 0, 1, describing((*connection).consumerGroupDescribe))
}

func (c *connection) consumerGroupDescribe(request *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse)
	for _, id := range distinct(request.Groups) {
		described, found := c.groups.DescribeConsumer(id)
		switch {
		case id == "":
			described.ErrorCode = kerr.InvalidGroupID.Code
		case !found:
			described.ErrorCode = kerr.GroupIDNotFound.Code
			described.ErrorMessage = new(fmt.Sprintf("there is no group %.200q with group.protocol=consumer", id))
		case request.IncludeAuthorizedOperations:
			described.AuthorizedOperations = groupOperations
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}
