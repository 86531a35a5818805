package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/txn"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

const (
	// defaultTransactionTimeout is Kafka's default. It is how long a host that dies can hold readers back.
	defaultTransactionTimeout = time.Minute
	// epochLifetime is how long an epoch is used for more transactions. A broker forgets the sequence numbers
	// of a producer that has long sent it nothing.
	epochLifetime = time.Minute
	// lastExplicitProduce is the last version of Produce that does not add its partition to the transaction.
	lastExplicitProduce = 11
	// firstSafeInit is the version of InitProducerID in Kafka 2.5. Before that, a broker can give a cursor's old
	// offset after the commit that moved it.
	firstSafeInit = 3
)

// holder is one epoch of a cursor's transactional id. It serves one transaction at a time, which guards it.
//
// It speaks the protocol from before KIP-890, which every broker serves. There, a request that arrives late could
// act on the epoch's next transaction. So an epoch is used again only if all its requests were answered, and an
// abort moves on to a new one. The client repeats requests unseen, so the holder routes its own.
type holder struct {
	source    *remotePartition
	group, id string
	identity  record.Producer
	since     time.Time
	timeout   time.Duration
	// producers keeps each partition's sequence numbers, which go on from one transaction to the next.
	producers map[*remotePartition]*producer
	// coordinator is the broker for the transactional id, and groupCoordinator that for the group.
	coordinator, groupCoordinator route
	// doubts counts the requests that may take effect, though no answer has said so.
	doubts int
}

// route is the way to a coordinator.
type route struct {
	find   func(context.Context, ...string) kadm.FindCoordinatorResponses
	key    string
	broker *int32 // nil until it is found, and after an error
}

func (p *remotePartition) newHolder(group string) *holder {
	id := fmt.Sprintf("topicfs/%s/%s", group, p.path())
	return &holder{
		source: p, group: group, id: id, timeout: p.nextTimeout(group), producers: map[*remotePartition]*producer{},
		coordinator:      route{find: p.c.admin.FindTxnCoordinators, key: id},
		groupCoordinator: route{find: p.c.admin.FindGroupCoordinators, key: group},
	}
}

// takeSpareHolder returns nil unless the group's last transaction has left a holder that may be used again.
func (p *remotePartition) takeSpareHolder(group string) *holder {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	h := p.spareHolders[group]
	delete(p.spareHolders, group)
	if h == nil || h.doubts > 0 || time.Since(h.since) > epochLifetime {
		return nil
	}
	return h
}

func (h *holder) makeSpare() {
	h.source.c.mu.Lock()
	defer h.source.c.mu.Unlock()
	h.source.spareHolders[h.group] = h
}

func (h *holder) producerFor(p *remotePartition) *producer {
	if h.producers[p] == nil {
		h.producers[p] = &producer{transactionalID: &h.id, identity: &h.identity}
	}
	return h.producers[p]
}

// nextTimeout allows the longest time after a time-out, or an output that is too large for the default could never commit.
func (p *remotePartition) nextTimeout(group string) time.Duration {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	timeout := defaultTransactionTimeout
	if p.timedOut[group] {
		timeout = txn.MaxTimeout
	}
	delete(p.timedOut, group)
	return cmp.Or(p.c.opts.TransactionTimeout, timeout)
}

func (h *holder) noteTimeout() {
	h.source.c.mu.Lock()
	defer h.source.c.mu.Unlock()
	h.source.timedOut[h.group] = true
}

// isFenced reports whether the epoch is over, because of a newer holder or the time-out.
func isFenced(err error) bool {
	refusal, _ := errors.AsType[*kerr.Error](err)
	return refusal == kerr.ProducerFenced || refusal == kerr.InvalidProducerEpoch || refusal == kerr.InvalidProducerIDMapping ||
		refusal == kerr.InvalidTxnState || refusal == kerr.TransactionAbortable
}

// send makes a request of a coordinator, and waits out a transaction that is ending. outcome finds the error in an answer.
func send[R kmsg.Response](ctx context.Context, h *holder, to *route, request kmsg.Request, outcome func(R) error) error {
	if to.broker == nil {
		found, ok := to.find(ctx, to.key)[to.key]
		if !ok {
			return errors.New("the cluster names no coordinator")
		}
		if found.Err != nil {
			return h.explain(found.Err)
		}
		to.broker = &found.NodeID
	}
	err := whileEnding(ctx, func() error {
		response, err := h.source.c.client.Broker(int(*to.broker)).Request(ctx, request)
		if err != nil {
			return err
		}
		return outcome(response.(R))
	})
	// A coordinator that has lost its place may have logged the request first.
	if err != nil && !isEnding(err) && (isRetriable(err) || errors.Is(err, kerr.UnknownServerError)) {
		h.doubts++
		to.broker = nil
	}
	return h.explain(err)
}

// explain adds what the user can do about a refusal.
func (h *holder) explain(err error) error {
	switch {
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return withMessage(err, fmt.Sprintf("the account needs Write on the transactional id %q", h.id))
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return withMessage(err, fmt.Sprintf("set transaction.timeout.ms below %d in --client-config", h.timeout.Milliseconds()))
	}
	return err
}

// fence takes a new epoch. It returns once any earlier transaction has all its markers, and aborts one that is open.
func (h *holder) fence(ctx context.Context) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID = &h.id
	request.TransactionTimeoutMillis = int32(h.timeout.Milliseconds())
	request.ProducerID, request.ProducerEpoch = -1, -1
	var answer *kmsg.InitProducerIDResponse
	err := h.source.topic.ask(ctx, "take the transactional id", func(ctx context.Context) error {
		return send(ctx, h, &h.coordinator, request, func(r *kmsg.InitProducerIDResponse) error {
			answer = r
			return kerr.ErrorForCode(r.ErrorCode)
		})
	})
	if err != nil {
		return err
	}
	if answer.Version < firstSafeInit {
		return fault.New(syscall.ENOTSUP, "exactly once takes brokers of Kafka 2.5 or later")
	}
	h.identity = record.Producer{ID: answer.ProducerID, Epoch: answer.ProducerEpoch}
	h.since = time.Now()
	return nil
}

// addGroup opens a transaction, unless one is open. It also shows whether the epoch is still the latest.
func (h *holder) addGroup(ctx context.Context) error {
	request := kmsg.NewPtrAddOffsetsToTxnRequest()
	request.TransactionalID = h.id
	request.ProducerID, request.ProducerEpoch = h.identity.ID, h.identity.Epoch
	request.Group = h.group
	return h.source.topic.ask(ctx, "begin the transaction", func(ctx context.Context) error {
		return send(ctx, h, &h.coordinator, request, func(r *kmsg.AddOffsetsToTxnResponse) error { return kerr.ErrorForCode(r.ErrorCode) })
	})
}

func (h *holder) addPartition(p *remotePartition) error {
	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.TransactionalID = h.id
	request.ProducerID, request.ProducerEpoch = h.identity.ID, h.identity.Epoch
	request.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic.name, Partitions: []int32{int32(p.number)}}}
	return p.topic.ask(p.c.ctx, "add "+p.path()+" to the transaction", func(ctx context.Context) error {
		return send(ctx, h, &h.coordinator, request, func(r *kmsg.AddPartitionsToTxnResponse) error {
			if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
				return errNoAnswer
			}
			return kerr.ErrorForCode(r.Topics[0].Partitions[0].ErrorCode)
		})
	})
}

// addOffset makes one attempt to have the transaction move the cursor.
func (h *holder) addOffset(ctx context.Context, offset int64, as membership) error {
	part := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	part.Partition, part.Offset = int32(h.source.number), offset
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID = h.id
	request.ProducerID, request.ProducerEpoch = h.identity.ID, h.identity.Epoch
	request.Group = h.group
	request.MemberID = as.id
	request.Generation = as.generation
	request.InstanceID = as.instance
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: h.source.topic.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{part}}}
	return send(ctx, h, &h.groupCoordinator, request, func(r *kmsg.TxnOffsetCommitResponse) error {
		if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
			return errNoAnswer
		}
		return kerr.ErrorForCode(r.Topics[0].Partitions[0].ErrorCode)
	})
}

// commit has the coordinator decide the transaction. A second call returns once all the markers are written.
func (h *holder) commit() error {
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID = h.id
	request.ProducerID, request.ProducerEpoch = h.identity.ID, h.identity.Epoch
	request.Commit = true
	return h.source.topic.ask(h.source.c.ctx, "commit the transaction", func(ctx context.Context) error {
		return send(ctx, h, &h.coordinator, request, func(r *kmsg.EndTxnResponse) error { return kerr.ErrorForCode(r.ErrorCode) })
	})
}

// abort fences the holder's own epoch. Unlike EndTxn, that makes each partition refuse a batch that arrives late.
// It first makes sure that the open transaction is not a newer holder's.
func (h *holder) abort() error {
	ctx := h.source.c.ctx
	if err := h.addGroup(ctx); err != nil {
		return err
	}
	return h.fence(ctx)
}
