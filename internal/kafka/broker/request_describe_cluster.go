package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeCluster, versions 0 to 2, gives the cluster's id, and this broker as its only one.
//
// From version 1 a client can ask for the controllers instead, of which topicfs has none.
func init() { register(kmsg.DescribeCluster, 0, 2, (*connection).describeCluster) }

func (c *connection) describeCluster(request *kmsg.DescribeClusterRequest) kmsg.Response {
	const brokers, controllers = 1, 2
	response := request.ResponseKind().(*kmsg.DescribeClusterResponse)
	var err error
	switch request.EndpointType {
	case brokers:
		response.ClusterID = c.ClusterID
		response.ControllerID = nodeID
		response.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: c.host, Port: c.port}}
		if request.IncludeClusterAuthorizedOperations {
			response.ClusterAuthorizedOperations = clusterOperations
		}
	case controllers:
		err = refuse(kerr.MismatchedEndpointType, "topicfs is a broker, and has no controller; use --bootstrap-server")
	default:
		err = refuse(kerr.UnsupportedEndpointType, "%d is no type of endpoint", request.EndpointType)
	}
	response.ErrorCode, response.ErrorMessage = c.explain("", err)
	return response
}
