package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListTransactions, versions 0 to 2, and DescribeTransactions, version 0, find no transaction.
func init() {
	register(kmsg.ListTransactions, 0, 2, (*connection).listTransactions)
	register(kmsg.DescribeTransactions, 0, 0, (*connection).describeTransactions)
}

var transactionStates = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}

func (*connection) listTransactions(request *kmsg.ListTransactionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ListTransactionsResponse)
	for _, state := range distinct(request.StateFilters) {
		if !slices.Contains(transactionStates, state) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	return response
}

func (*connection) describeTransactions(request *kmsg.DescribeTransactionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeTransactionsResponse)
	for _, id := range request.TransactionalIDs {
		state := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: kerr.TransactionalIDNotFound.Code}
		if id == "" {
			state.ErrorCode = kerr.InvalidRequest.Code
		}
		response.TransactionStates = append(response.TransactionStates, state)
	}
	return response
}
