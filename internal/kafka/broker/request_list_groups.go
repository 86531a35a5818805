package broker

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/kafka/broker/group"
)

// ListGroups, versions 0 to 5, lists the groups that the coordinator knows, and those that have only cursors.
//
// Version 4 can filter them by state, and version 5 by type.
func init() { register(kmsg.ListGroups, 0, 5, describing((*connection).listGroups)) }

func (c *connection) listGroups(request *kmsg.ListGroupsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ListGroupsResponse)
	saved, err := c.groupsWithOffsets()
	response.ErrorCode = c.groupCode(err)
	groups := c.groups.List()
	for id := range saved {
		if _, isKnown := groups[id]; !isKnown {
			groups[id] = group.Summary{Type: group.Classic, State: group.Empty}
		}
	}
	hasState := filterOf(request.StatesFilter)
	hasType := filterOf(request.TypesFilter)
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		if g := groups[id]; hasState(string(g.State)) && hasType(g.Type) {
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: g.ProtocolType, GroupState: string(g.State), GroupType: g.Type})
		}
	}
	return response
}

// filterOf returns a test that passes the given words in any case, or everything if there are none.
func filterOf(words []string) func(string) bool {
	wanted := map[string]bool{}
	for _, word := range words {
		wanted[strings.ToLower(word)] = true
	}
	return func(word string) bool { return len(wanted) == 0 || wanted[strings.ToLower(word)] }
}
