package broker

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/internal/syntax/settings"
)

// AlterConfigs, versions 0 to 2, replaces all of a topic's own settings. Those that the request does not
// name go back to their defaults. A topic gets all of its changes or none. Nothing else can be given settings.
func init() { register(kmsg.AlterConfigs, 0, 2, (*connection).alterConfigs) }

func (c *connection) alterConfigs(request *kmsg.AlterConfigsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AlterConfigsResponse)
	_, isRepeated := firstOfEach(request.Resources, func(r kmsg.AlterConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} })
	for _, asked := range request.Resources {
		a := alteration{resource: resource{asked.ResourceType, asked.ResourceName}, replacesAll: true}
		for _, given := range asked.Configs {
			a.edits = append(a.edits, edit{Name: given.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: given.Value})
		}
		result := kmsg.AlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		result.ErrorCode, result.ErrorMessage = c.explain(a.name, c.alter(a, isRepeated[a.resource], request.ValidateOnly))
		response.Resources = append(response.Resources, result)
	}
	return response
}

type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alteration is what either of the requests that change settings asks of one resource.
type alteration struct {
	resource
	edits       []edit
	replacesAll bool
}

// alter makes all of an alteration, or none of it.
func (c *connection) alter(a alteration, isRepeated, validateOnly bool) error {
	if isRepeated {
		return errRepeated(a.name)
	}
	if err := checkEdits(a.edits); err != nil {
		return err
	}
	if a.kind != kmsg.ConfigResourceTypeTopic {
		return c.alterOther(a)
	}
	if a.name == "" {
		return refuse(kerr.InvalidRequest, "the request names no topic; the defaults for all topics are changed with --set")
	}
	if err := checkTopicName(a.name); err != nil {
		return err
	}
	c.topicsMu.Lock() // Otherwise one of two appends to a list could be lost.
	defer c.topicsMu.Unlock()
	own := map[string]string{}
	t, missing := c.shownTopic(a.name)
	if missing == nil {
		maps.Copy(own, t.OwnConfig())
	}
	changes, err := c.changesOf(a, own)
	if err != nil {
		return err
	}
	maps.Copy(own, changes)
	switch err := c.checkTogether(own); {
	case err != nil:
		return err
	case missing != nil:
		return missing
	case c.ReadOnly():
		return partition.ErrReadOnly
	case validateOnly:
		return nil
	}
	return t.Configure(changes)
}

func checkEdits(edits []edit) error {
	_, isRepeated := firstOfEach(edits, func(e edit) string { return e.Name })
	for _, e := range edits {
		if isRepeated[e.Name] {
			return errRepeated(e.Name)
		}
		if e.Value == nil && e.Op != kmsg.IncrementalAlterConfigOpDelete {
			return refuse(kerr.InvalidRequest, "%.80s needs a value", e.Name)
		}
	}
	for _, e := range edits {
		isForList := e.Op == kmsg.IncrementalAlterConfigOpAppend || e.Op == kmsg.IncrementalAlterConfigOpSubtract
		if isForList && settings.TypeOf(e.Name) != settings.List {
			return refuse(kerr.InvalidConfig, "%.80s is no list", e.Name)
		}
	}
	return nil
}

// alterOther lets a client delete settings of what is no topic, since none is set. kafka-reassign-partitions does that.
func (c *connection) alterOther(a alteration) error {
	if _, err := c.settingsOf(a.resource); err != nil {
		return err
	}
	for _, e := range a.edits {
		if e.Op != kmsg.IncrementalAlterConfigOpDelete {
			return refuse(kerr.InvalidRequest, "cannot set %.80s: clients can change only a topic's settings; the defaults are changed with --set", e.Name)
		}
	}
	return nil
}
