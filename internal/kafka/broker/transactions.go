package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/record"
)

// This file has what the requests about transactions share. Package txn decides everything about them.

// transactionVersions says from which version on a request means each thing.
var transactionVersions = map[kmsg.Key]struct {
	// knowsFenced is where PRODUCER_FENCED takes the place of INVALID_PRODUCER_EPOCH.
	knowsFenced int16
	// knowsAbortable is where a client can be told to abort its transaction, and to go on with the next.
	knowsAbortable int16
	// newRules is where the client follows KIP-890. Its writes then join the transaction by themselves, and
	// each transaction has an epoch of its own.
	newRules int16
}{
	kmsg.InitProducerID:     {4, never, never},
	kmsg.AddPartitionsToTxn: {2, never, never},
	kmsg.AddOffsetsToTxn:    {2, never, never},
	kmsg.Produce:            {never, 11, 12},
	kmsg.TxnOffsetCommit:    {never, 4, 5},
	kmsg.EndTxn:             {2, 4, 5},
}

const never = 1<<15 - 1

func followsNewRules(request kmsg.Request) bool {
	return request.GetVersion() >= transactionVersions[kmsg.Key(request.Key())].newRules
}

func joiningOf(request kmsg.Request) txn.Joining { return txn.Joining(followsNewRules(request)) }

func holderClaim(name string, id int64, epoch int16) txn.Claim {
	return txn.Claim{Name: name, Producer: record.Producer{ID: id, Epoch: epoch}}
}

// errReadOnlyTransactions has the only code at which every transactional producer gives up.
var errReadOnlyTransactions = refusal{kerr.TransactionalIDAuthorizationFailed, fmt.Errorf("a transaction cannot begin: %w", partition.ErrReadOnly)}

// transactionRefusal gives an error of the coordinator's the code that the request's version has for it. It
// leaves any other error as it is.
func transactionRefusal(request kmsg.Request, name string, err error) error {
	key, version := kmsg.Key(request.Key()), request.GetVersion()
	knowsAbortable := version >= transactionVersions[key].knowsAbortable
	fenced := kerr.InvalidProducerEpoch
	if version >= transactionVersions[key].knowsFenced {
		fenced = kerr.ProducerFenced
	}
	var code *kerr.Error
	switch {
	case errors.Is(err, txn.ErrAborted) && key == kmsg.EndTxn && followsNewRules(request):
		code = kerr.TransactionAbortable
	case errors.Is(err, txn.ErrAborted), errors.Is(err, txn.ErrFenced):
		code = fenced
	case errors.Is(err, txn.ErrUnfinished), errors.Is(err, txn.ErrEnding):
		code = kerr.ConcurrentTransactions
	case errors.Is(err, txn.ErrUnknownProducer):
		code = kerr.InvalidProducerIDMapping
	case errors.Is(err, txn.ErrWrongState) && key != kmsg.EndTxn && knowsAbortable:
		code = kerr.TransactionAbortable
	case errors.Is(err, txn.ErrWrongState):
		code = kerr.InvalidTxnState
	case errors.Is(err, txn.ErrBadName):
		code = kerr.InvalidRequest
	case errors.Is(err, txn.ErrBadTimeout):
		code = kerr.InvalidTransactionTimeout
	case errors.Is(err, txn.ErrTooLarge):
		code = kerr.PolicyViolation
	default:
		return err
	}
	if busy, found := busyCodes[key]; found && code == kerr.ConcurrentTransactions {
		code = busy
	}
	return refusal{code, fmt.Errorf("transactional id %.200q: %w", name, err)}
}

// busyCodes are for the requests that clients do not send again after CONCURRENT_TRANSACTIONS.
var busyCodes = map[kmsg.Key]*kerr.Error{kmsg.Produce: kerr.NotEnoughReplicas, kmsg.TxnOffsetCommit: kerr.CoordinatorLoadInProgress}

// transactionCode is code for a request to the coordinator. A fault of the store becomes
// CoordinatorNotAvailable, after which producers retry.
func (c *connection) transactionCode(request kmsg.Request, name string, err error) int16 {
	if errors.Is(err, partition.ErrReadOnly) {
		err = errReadOnlyTransactions
	}
	if code := c.code("", transactionRefusal(request, name, err)); code != kerr.KafkaStorageError.Code {
		return code
	}
	return kerr.CoordinatorNotAvailable.Code
}

// asHolder returns a check for partitionToChange, so that only a name's present holder makes a partition.
func (s *Server) asHolder(who txn.Claim) func(*engine.Topic) error {
	return func(*engine.Topic) error { return s.Store.Transactions().Check(who) }
}

// openTransactionOf returns a producer's transaction, if it has one open in the partition.
func openTransactionOf(log *partition.Partition, producer int64) (_ partition.OpenTransaction, found bool) {
	all := log.OpenTransactions()
	i := slices.IndexFunc(all, func(open partition.OpenTransaction) bool { return open.Producer.ID == producer })
	if i < 0 {
		return partition.OpenTransaction{}, false
	}
	return all[i], true
}
