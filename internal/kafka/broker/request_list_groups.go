package broker

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListGroups, versions 0 to 5, lists the groups that have members or cursors.
//
// Version 4 can filter them by state, and version 5 by type.
func init() { register(kmsg.ListGroups, 0, 5, (*connection).listGroups) }

func (c *connection) listGroups(request *kmsg.ListGroupsRequest) kmsg.Response {
	const onlyType = "classic"
	response := request.ResponseKind().(*kmsg.ListGroupsResponse)
	saved, err := c.savedGroups()
	response.ErrorCode = c.groupCode(err)
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	for _, id := range distinct(slices.Concat(c.groups.ids(), slices.Sorted(maps.Keys(saved)))) {
		described, _ := c.groups.describe(id)
		if state := cmp.Or(described.State, string(empty)); passes(request.StatesFilter, state) && passes(request.TypesFilter, onlyType) {
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: described.ProtocolType, GroupState: state, GroupType: onlyType})
		}
	}
	return response
}
