package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FindCoordinator, versions 0 to 6, names this broker as the coordinator of every group and every
// transaction. Asking for a share group's is refused, and so is asking a read-only store for a transaction's.
//
// Version 4 asks about several groups at once. Version 6 adds share groups.
func init() { register(kmsg.FindCoordinator, 0, 6, (*connection).findCoordinator) }

func (c *connection) findCoordinator(request *kmsg.FindCoordinatorRequest) kmsg.Response {
	const forGroups, forTransactions = 0, 1
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: nodeID, Host: c.host, Port: c.port}
	var err error
	switch {
	case request.CoordinatorType == forTransactions && c.ReadOnly():
		err = errReadOnlyTransactions
	case request.CoordinatorType != forGroups && request.CoordinatorType != forTransactions:
		err = refuse(kerr.InvalidRequest, noShareGroups)
	}
	if err != nil {
		found = kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1}
		found.ErrorCode, found.ErrorMessage = c.explain("", err)
	}
	response := request.ResponseKind().(*kmsg.FindCoordinatorResponse)
	response.ErrorCode = found.ErrorCode
	response.ErrorMessage = found.ErrorMessage
	response.NodeID = found.NodeID
	response.Host = found.Host
	response.Port = found.Port
	for _, found.Key = range request.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, found)
	}
	return response
}
