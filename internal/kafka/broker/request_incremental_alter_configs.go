package broker

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

// IncrementalAlterConfigs, versions 0 and 1, sets or deletes single settings of a topic. A topic gets all of
// its changes or none. Only cleanup.policy is a list, which can be appended to or subtracted from.
func init() { register(kmsg.IncrementalAlterConfigs, 0, 1, (*connection).incrementalAlterConfigs) }

func (c *connection) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	for _, resource := range request.Resources {
		err := c.configure(resource.ResourceType, resource.ResourceName, request.ValidateOnly, func(t *engine.Topic, changes map[string]string) error {
			for _, change := range resource.Configs {
				if err := addChange(t, changes, change); err != nil {
					return err
				}
			}
			return nil
		})
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		result.ErrorCode, result.ErrorMessage = c.explain(resource.ResourceName, err)
		response.Resources = append(response.Resources, result)
	}
	return response
}

func addChange(t *engine.Topic, changes map[string]string, change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	const onlyList = "cleanup.policy"
	list := strings.Split(t.Config()[onlyList], ",")
	given := strings.Split(textOf(change.Value), ",")
	switch {
	case change.Op == kmsg.IncrementalAlterConfigOpSet:
		return addSetting(changes, change.Name, new(textOf(change.Value)))
	case change.Op == kmsg.IncrementalAlterConfigOpDelete:
		return addSetting(changes, change.Name, nil)
	case change.Op == kmsg.IncrementalAlterConfigOpAppend && change.Name == onlyList:
		list = append(list, given...)
	case change.Op == kmsg.IncrementalAlterConfigOpSubtract && change.Name == onlyList:
		list = slices.DeleteFunc(list, func(item string) bool { return slices.Contains(given, item) })
	default:
		return refuse(kerr.InvalidConfig, "%.80s is no list", change.Name)
	}
	return addSetting(changes, onlyList, new(strings.Join(list, ",")))
}
