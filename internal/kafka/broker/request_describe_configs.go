package broker

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeConfigs, versions 0 to 4, returns a topic's settings, and says which of them are its own. For the
// broker it returns a few fixed ones.
func init() { register(kmsg.DescribeConfigs, 0, 4, (*connection).describeConfigs) }

type setting = kmsg.DescribeConfigsResponseResourceConfig

// brokerSettings are those that tools look at before they make a topic.
var brokerSettings = map[string]string{"auto.create.topics.enable": "true", "default.replication.factor": "1", "num.partitions": "1"}

var errNotATopic = refuse(kerr.InvalidRequest, "only topics have settings that can be changed")

func (c *connection) describeConfigs(request *kmsg.DescribeConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
	for _, resource := range request.Resources {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		var err error
		switch resource.ResourceType {
		case kmsg.ConfigResourceTypeTopic:
			_, err = c.Store.Topic(resource.ResourceName)
			result.Configs = c.settingsOf(resource.ResourceName)
		case kmsg.ConfigResourceTypeBroker:
			result.Configs = listSettings(brokerSettings, nil)
		default:
			err = errNotATopic
		}
		if len(resource.ConfigNames) > 0 {
			result.Configs = slices.DeleteFunc(result.Configs, func(s setting) bool { return !slices.Contains(resource.ConfigNames, s.Name) })
		}
		result.ErrorCode, result.ErrorMessage = c.explain(resource.ResourceName, err)
		response.Resources = append(response.Resources, result)
	}
	return response
}

// settingsOf returns a topic's settings, or none if it does not exist.
func (c *connection) settingsOf(topic string) []setting {
	t, err := c.Store.Topic(topic)
	if err != nil {
		return nil
	}
	return listSettings(t.Config(), t.OwnConfig())
}

func listSettings(all, own map[string]string) (list []setting) {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		source := kmsg.ConfigSourceDefaultConfig
		if own[key] != "" {
			source = kmsg.ConfigSourceDynamicTopicConfig
		}
		value := new(all[key])
		list = append(list, setting{
			Name: key, Value: value, Source: source, IsDefault: own[key] == "",
			ConfigSynonyms: []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: key, Value: value, Source: source}},
		})
	}
	return list
}
