package broker

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/txn"
)

// EndTxn, versions 0 to 5, commits or aborts a transaction. When it answers, a commit is on the disk, and readers
// see its records and its offsets. A request that is sent again gets the same answer.
//
// Version 5 gives the producer a new epoch for its next transaction, so a request that comes late cannot end that one.
func init() { register(kmsg.EndTxn, 0, 5, (*connection).endTxn) }

func (c *connection) endTxn(request *kmsg.EndTxnRequest) kmsg.Response {
	who := holderClaim(request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	next, err := c.Store.Transactions().End(who, txn.Ending{Commits: request.Commit, Bumps: followsNewRules(request)})
	if err != nil {
		next = noProducer
	}
	response := request.ResponseKind().(*kmsg.EndTxnResponse)
	response.ErrorCode = c.transactionCode(request, who.Name, err)
	response.ProducerID = next.ID
	response.ProducerEpoch = next.Epoch
	return response
}
