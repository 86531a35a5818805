package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeConfigs, versions 0 to 4, returns the settings of topics and of the broker, and where each comes from.
// Groups, loggers and clients' metrics have none. A resource that is named twice is described once, with all
// that was asked of it. No setting has documentation.
func init() { register(kmsg.DescribeConfigs, 0, 4, describing((*connection).describeConfigs)) }

// resource is something that has settings.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (c *connection) describeConfigs(request *kmsg.DescribeConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
	var resources []resource
	wantedKeys := map[resource][]string{}
	wantsAll := map[resource]bool{}
	for _, asked := range request.Resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		if _, isSeen := wantsAll[r]; !isSeen {
			resources = append(resources, r)
		}
		wantedKeys[r] = append(wantedKeys[r], asked.ConfigNames...)
		wantsAll[r] = wantsAll[r] || len(asked.ConfigNames) == 0
	}
	for _, r := range resources {
		list, err := c.settingsOf(r)
		list = slices.DeleteFunc(list, func(s setting) bool { return !wantsAll[r] && !slices.Contains(wantedKeys[r], s.Name) })
		if !request.IncludeSynonyms {
			for i := range list {
				list[i].ConfigSynonyms = nil
			}
		}
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.kind, ResourceName: r.name, Configs: list}
		result.ErrorCode, result.ErrorMessage = c.explain(r.name, err)
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (c *connection) settingsOf(r resource) ([]setting, error) {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		if err := checkTopicName(r.name); err != nil {
			return nil, err
		}
		t, err := c.shownTopic(r.name)
		if err != nil {
			return nil, err
		}
		return c.topicSettings(t.Config(), t.OwnConfig()), nil
	case kmsg.ConfigResourceTypeBroker:
		if r.name == "" { // This asks for what has been changed on all brokers while they run.
			return nil, nil
		}
		if err := checkBrokerName(r.name); err != nil {
			return nil, err
		}
		return c.brokerSettings(), nil
	case kmsg.ConfigResourceTypeBrokerLogger:
		return nil, checkBrokerName(r.name)
	case kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig:
		return nil, nil
	default:
		return nil, refuse(kerr.InvalidRequest, "there is no type of resource with the number %d", r.kind)
	}
}
