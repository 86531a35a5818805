package broker

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

// AlterConfigs, versions 0 to 2, replaces all of a topic's own settings. Those that the request does not
// name go back to their defaults. A topic gets all of its changes or none. A broker's settings cannot be
// changed.
func init() { register(kmsg.AlterConfigs, 0, 2, (*connection).alterConfigs) }

func (c *connection) alterConfigs(request *kmsg.AlterConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AlterConfigsResponse)
	for _, resource := range request.Resources {
		err := c.configure(resource.ResourceType, resource.ResourceName, request.ValidateOnly, func(t *engine.Topic, changes map[string]string) error {
			for key := range t.OwnConfig() {
				changes[key] = ""
			}
			for _, given := range resource.Configs {
				if err := addSetting(changes, given.Name, given.Value); err != nil {
					return err
				}
			}
			return nil
		})
		result := kmsg.AlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		result.ErrorCode, result.ErrorMessage = c.explain(resource.ResourceName, err)
		response.Resources = append(response.Resources, result)
	}
	return response
}

// configure makes all the changes that plan gives, or none.
func (c *connection) configure(kind kmsg.ConfigResourceType, topic string, validateOnly bool, plan func(*engine.Topic, map[string]string) error) error {
	if kind != kmsg.ConfigResourceTypeTopic {
		return errNotATopic
	}
	t, err := c.Store.Topic(topic)
	if err != nil {
		return err
	}
	changes := map[string]string{}
	if err := plan(t, changes); err != nil || validateOnly {
		return err
	}
	return t.Configure(changes)
}
