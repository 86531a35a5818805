package broker

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/txn"
	"topicfs/internal/kafka/broker/group"
)

// ListTransactions, versions 0 to 2, lists the transactional ids that are in some states or have some producer
// ids. DescribeTransactions, version 0, adds each one's epoch, time-out and partitions.
//
// Version 1 can ask for those that began some time ago, and version 2 for those that match a pattern.
func init() {
	register(kmsg.ListTransactions, 0, 2, describing((*connection).listTransactions))
	register(kmsg.DescribeTransactions, 0, 0, describing((*connection).describeTransactions))
}

var transactionStates = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}

func (c *connection) listTransactions(request *kmsg.ListTransactionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ListTransactionsResponse)
	pattern := textOf(request.TransactionalIDPattern)
	matches, err := group.CompilePattern(pattern)
	if err != nil {
		response.ErrorCode = c.code("", err)
		return response
	}
	for _, state := range distinct(request.StateFilters) {
		if !slices.Contains(transactionStates, state) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	hasState, hasProducer := anyOf(request.StateFilters), anyOf(request.ProducerIDFilters)
	now := c.Clock.Now().UnixMilli()
	for _, holder := range c.Store.Transactions().Holders() {
		isOldEnough := request.DurationFilterMillis < 0 || now-startOf(holder) > request.DurationFilterMillis
		if isOldEnough && hasState(string(holder.State)) && hasProducer(holder.Producer.ID) && (pattern == "" || matches(holder.Name)) {
			response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: holder.Name, ProducerID: holder.Producer.ID, TransactionState: string(holder.State),
			})
		}
	}
	return response
}

// anyOf returns a filter that passes the wanted values, or all if none is wanted.
func anyOf[Value comparable](wanted []Value) func(Value) bool {
	isWanted := map[Value]bool{}
	for _, value := range wanted {
		isWanted[value] = true
	}
	return func(value Value) bool { return len(wanted) == 0 || isWanted[value] }
}

// startOf returns when a holder's transaction began. For one that is over, the time of its end stands in.
func startOf(holder txn.Description) int64 {
	if holder.State == txn.CompleteCommit || holder.State == txn.CompleteAbort {
		return holder.Since.UnixMilli()
	}
	return millisOf(holder.Began)
}

// millisOf gives -1 for the zero time.
func millisOf(moment time.Time) int64 {
	if moment.IsZero() {
		return -1
	}
	return moment.UnixMilli()
}

func (c *connection) describeTransactions(request *kmsg.DescribeTransactionsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeTransactionsResponse)
	for _, id := range distinct(request.TransactionalIDs) {
		state := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
		holder, found := c.Store.Transactions().Describe(id)
		switch {
		case id == "":
			state.ErrorCode = kerr.InvalidRequest.Code
		case !found:
			state.ErrorCode = kerr.TransactionalIDNotFound.Code
		default:
			state.State = string(holder.State)
			state.TimeoutMillis = int32(holder.Timeout.Milliseconds())
			state.StartTimestamp = startOf(holder)
			state.ProducerID = holder.Producer.ID
			state.ProducerEpoch = holder.Producer.Epoch
			state.Topics = byTopic(holder.Partitions)
		}
		response.TransactionStates = append(response.TransactionStates, state)
	}
	return response
}

// byTopic takes paths of partitions that are in order.
func byTopic(paths []string) (topics []kmsg.DescribeTransactionsResponseTransactionStateTopic) {
	for _, path := range paths {
		topic, digits, _ := strings.Cut(path, "/")
		number, _ := strconv.Atoi(digits) // The store has made the path.
		if len(topics) == 0 || topics[len(topics)-1].Topic != topic {
			topics = append(topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, int32(number))
	}
	return topics
}
