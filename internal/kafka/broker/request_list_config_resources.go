package broker

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListConfigResources, versions 0 and 1, lists the broker, its loggers and the topics. Version 0 asks only for
// the subscriptions to clients' metrics, of which there are none.
func init() { register(kmsg.ListConfigResources, 0, 1, describing((*connection).listConfigResources)) }

var resourceKinds = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeTopic,
}

func (c *connection) listConfigResources(request *kmsg.ListConfigResourcesRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ListConfigResourcesResponse)
	if request.Version == 0 {
		return response
	}
	for _, kind := range request.ResourceTypes {
		if !slices.Contains(resourceKinds, kmsg.ConfigResourceType(kind)) {
			response.ErrorCode = c.code("", refuse(kerr.UnsupportedVersion, "there is no type of resource with the number %d", kind))
			return response
		}
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		if len(request.ResourceTypes) == 0 || slices.Contains(request.ResourceTypes, int8(kind)) {
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	add(kmsg.ConfigResourceTypeBrokerLogger, strconv.Itoa(nodeID))
	add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(nodeID))
	for _, t := range c.Store.Topics() {
		if t.PartitionCount() > 0 {
			add(kmsg.ConfigResourceTypeTopic, t.Name())
		}
	}
	return response
}
