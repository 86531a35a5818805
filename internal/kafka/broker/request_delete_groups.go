package broker

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() { register(kmsg.DeleteGroups, 0, 2, (*connection).deleteGroups) }

func (c *connection) deleteGroups(request *kmsg.DeleteGroupsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DeleteGroupsResponse)
	for _, id := range distinct(request.Groups) {
		places, err := c.placesOfIdle(id)
		for _, at := range places {
			err = cmp.Or(err, c.offsets.remove(at, id))
		}
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.groupCode(err)})
	}
	return response
}
