package cluster

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/backend"
	"topicfs/internal/data/ingest"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// transaction is one of Kafka's, which appends records and moves a group's cursor in source. Nothing of it is
// saved on this host. If the worker dies, the cursor's next transaction aborts it, or else its time-out does.
type transaction struct {
	source *remotePartition
	claim  claim
	began  time.Time

	mu     sync.Mutex // guards the fields below, and is held throughout each call
	holder *holder
	added  map[*remotePartition]bool
	ended  error // what any further call fails with, or nil while it is open
}

var errCommitted = fault.New(syscall.EINVAL, "the transaction has been committed")

func (p *remotePartition) begin(ctx context.Context, group string, claim claim) (backend.Transaction, error) {
	t := &transaction{source: p, claim: claim, added: map[*remotePartition]bool{}}
	if err := t.open(ctx, group); err != nil {
		return nil, interruptedOr(ctx, t.explain(err))
	}
	return t, nil
}

// open goes on in the last transaction's epoch if nobody has fenced that, and otherwise takes a new one.
func (t *transaction) open(ctx context.Context, group string) error {
	t.began = time.Now()
	if t.holder = t.source.takeSpareHolder(group); t.holder != nil {
		if err := t.holder.addGroup(ctx); !isFenced(err) {
			return err
		}
	}
	// Whoever has lost the partition must not abort the work of the one who has it now.
	if err := t.claim.confirm(ctx); err != nil {
		return err
	}
	t.holder = t.source.newHolder(group)
	if err := t.holder.fence(ctx); err != nil {
		return err
	}
	t.began = time.Now()
	return t.holder.addGroup(ctx)
}

func (t *transaction) hasTimedOut(cause error) bool {
	return isFenced(cause) && time.Since(t.began) >= t.holder.timeout
}

// explain puts the reason why a transaction cannot go on in the user's words.
func (t *transaction) explain(cause error) error {
	switch {
	case t.hasTimedOut(cause):
		return fault.Of(txn.ErrAborted, "the transaction was aborted, because it took more than %v; "+
			"make the runs smaller with --max, or raise transaction.timeout.ms in --client-config", t.holder.timeout)
	case isFenced(cause):
		return fault.Of(txn.ErrAborted, "the transaction was aborted, because a newer one has begun for its cursor")
	case errors.Is(cause, ingest.ErrOutcomeUnknown):
		return fault.Of(txn.ErrAborted, "the transaction was aborted, because the cluster did not confirm its records")
	}
	return cause
}

// fail aborts the transaction, and returns the error for the call that has met the cause. The caller holds mu.
func (t *transaction) fail(cause error) error {
	if t.hasTimedOut(cause) {
		t.holder.noteTimeout()
	}
	err := t.explain(cause)
	t.ended = err
	if !errors.Is(err, txn.ErrAborted) {
		t.ended = fault.Of(txn.ErrAborted, "the transaction was aborted: %v", err)
	}
	if t.holder.abort() == nil { // If this fails, a newer holder has aborted it, or the time-out will.
		t.noteMarkers()
	}
	return err
}

// noteMarkers makes reads on this mount wait for the markers, which show the records or stop holding back others.
func (t *transaction) noteMarkers() {
	var asking sync.WaitGroup
	for p := range t.added {
		asking.Go(p.noteWrittenToEnd)
	}
	asking.Wait()
}

func (t *transaction) Abort() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended == nil {
		_ = t.fail(errors.New("its user gave it up"))
	}
}

func (t *transaction) Commit(ctx context.Context, from, to int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended != nil {
		return t.ended
	}
	if err := t.prepare(ctx, from, to); err != nil {
		return t.fail(interruptedOr(ctx, err))
	}
	h := t.holder
	doubtsBefore := h.doubts
	err := h.commit()
	if err != nil && h.doubts == doubtsBefore {
		return t.fail(err)
	}
	if err != nil {
		t.ended = fault.Of(txn.ErrUnfinished, "the outcome is unknown: the cluster has taken both the records and the cursor's move, or neither: %v", err)
		return t.ended
	}
	t.ended = errCommitted
	if h.commit() == nil { // If this fails, the markers come all the same, but later.
		h.makeSpare()
	}
	t.noteMarkers()
	return nil
}

// prepare adds the cursor's move to the transaction, if the cursor is at from. No other transaction for the cursor
// can come between the comparison and the commit, since it would fence this one. With from equal to to, a missing cursor
// is made.
func (t *transaction) prepare(ctx context.Context, from, to int64) error {
	p, group := t.source, t.holder.group
	var at, end int64
	err := p.topic.ask(ctx, "compare the cursor", func(ctx context.Context) (err error) {
		end, err = p.listOffset(ctx, latest)
		if err != nil {
			return err
		}
		return whileEnding(ctx, func() (err error) {
			at, err = p.fetchOffset(ctx, group, true)
			return err
		})
	})
	cursor := name.CursorOf(group)
	switch {
	case err != nil:
		return err
	case at < 0 && from != to:
		return fault.Of(partition.ErrNoCursor, "there is no cursor %q", cursor)
	case at >= 0 && at != from:
		return fault.Of(txn.ErrCursorMoved, "cursor %s is at %d, not at %d, so nothing was stored", cursor, at, from)
	case to < from || to > end:
		return fault.New(syscall.ERANGE, "cursor %s cannot go from %d to %d; the end is %d", cursor, from, to, end)
	}
	for target := range t.added {
		if err := target.topic.checkExists(); err != nil {
			return err
		}
	}
	return t.claim.move(ctx, t.holder, to)
}

// transactionSink appends to a partition within a transaction.
type transactionSink struct {
	*remotePartition
	t *transaction
}

func (t *transaction) Sink(p backend.Partition) ingest.Sink {
	return transactionSink{p.(*remotePartition), t}
}

// within runs an append. A refused record leaves the transaction open, and any other failure aborts it.
func (s transactionSink) within(write func(appender) error) error {
	t, p := s.t, s.remotePartition
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended != nil {
		return t.ended
	}
	if !t.added[p] {
		if err := t.holder.addPartition(p); err != nil {
			return t.fail(err)
		}
		t.added[p] = true
	}
	err := write(appender{p, t.holder.producerFor(p)})
	if err == nil || isAboutRecord(err) {
		return err
	}
	return t.fail(t.holder.explain(err))
}

func (s transactionSink) Append(records ...record.Record) (stored int, err error) {
	err = s.within(func(a appender) (err error) {
		stored, err = a.Append(records...)
		return err
	})
	return stored, err
}

func (s transactionSink) AppendLines(lines []byte) (size, records int, err error) {
	err = s.within(func(a appender) (err error) {
		size, records, err = a.AppendLines(lines)
		return err
	})
	return size, records, err
}

func (s transactionSink) AppendBatches(raw []byte) (size, count int, err error) {
	err = s.within(func(a appender) (err error) {
		size, count, err = a.AppendBatches(raw)
		return err
	})
	return size, count, err
}
