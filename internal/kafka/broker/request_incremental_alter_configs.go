package broker

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/syntax/settings"
)

// IncrementalAlterConfigs, versions 0 and 1, sets or deletes single settings of a topic, and appends to or
// subtracts from those that are lists. A topic gets all of its changes or none.
func init() { register(kmsg.IncrementalAlterConfigs, 0, 1, (*connection).incrementalAlterConfigs) }

func (c *connection) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	_, isRepeated := firstOfEach(request.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	})
	for _, asked := range request.Resources {
		a := alteration{resource: resource{asked.ResourceType, asked.ResourceName}, edits: asked.Configs}
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		result.ErrorCode, result.ErrorMessage = c.explain(a.name, c.alter(a, isRepeated[a.resource], request.ValidateOnly))
		response.Resources = append(response.Resources, result)
	}
	return response
}

// changesOf returns what an alteration changes in a topic's own settings. An empty value goes back to the default.
func (c *connection) changesOf(a alteration, own map[string]string) (map[string]string, error) {
	given := map[string]*string{}
	deleted := map[string]bool{}
	for _, e := range a.edits {
		switch e.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			given[e.Name] = e.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			deleted[e.Name] = true
		case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
			given[e.Name] = new(editList(settings.Value(e.Name, c.Store.Defaults(), own), e))
		default:
			return nil, refuse(kerr.InvalidRequest, "there is no operation on settings with the number %d", e.Op)
		}
	}
	changes, err := checkSettings(given)
	if err != nil {
		return nil, err
	}
	for key := range own {
		isKnown := settings.TypeOf(key) != 0 // A later release may have saved others.
		if isKnown && given[key] == nil && (deleted[key] || a.replacesAll) {
			changes[key] = ""
		}
	}
	return changes, nil
}

func editList(list string, e edit) string {
	items := strings.FieldsFunc(settings.ForClient(list), func(r rune) bool { return r == ',' })
	given := strings.Split(strings.TrimRight(*e.Value, ","), ",") // Kafka ignores commas at the end only here.
	for i := range given {
		given[i] = strings.TrimSpace(given[i])
	}
	if e.Op == kmsg.IncrementalAlterConfigOpAppend {
		return strings.Join(append(items, given...), ",")
	}
	slices.Sort(given)
	return strings.Join(slices.DeleteFunc(items, func(item string) bool {
		_, found := slices.BinarySearch(given, item)
		return found
	}), ",")
}
