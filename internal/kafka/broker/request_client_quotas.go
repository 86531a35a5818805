package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeClientQuotas, versions 0 and 1, lists none. AlterClientQuotas, versions 0 and 1, lets a client remove
// quotas, but refuses to set one, since it would not be enforced.
func init() {
	register(kmsg.DescribeClientQuotas, 0, 1, (*connection).describeClientQuotas)
	register(kmsg.AlterClientQuotas, 0, 1, (*connection).alterClientQuotas)
}

var errNoQuotas = refuse(kerr.InvalidRequest, "topicfs has no quotas for clients")

func (*connection) describeClientQuotas(request *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	response.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // A null list is for errors.
	return response
}

func (c *connection) alterClientQuotas(request *kmsg.AlterClientQuotasRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.AlterClientQuotasResponse)
	for _, entry := range request.Entries {
		var result kmsg.AlterClientQuotasResponseEntry
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		if slices.ContainsFunc(entry.Ops, func(op kmsg.AlterClientQuotasRequestEntryOp) bool { return !op.Remove }) {
			result.ErrorCode, result.ErrorMessage = c.explain("", errNoQuotas)
		}
		response.Entries = append(response.Entries, result)
	}
	return response
}
