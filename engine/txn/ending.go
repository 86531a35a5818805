package txn

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/failpoint"
	"topicfs/internal/sys/fault"
)

// maxSyncs bounds the partitions that one commit syncs at once.
const maxSyncs = 16

var errCommitting = fault.Of(ErrWrongState, "the transaction has been committed")

// closeToCommit stops an open transaction from taking records. The caller holds mu, and then calls commit.
func (c *Coordinator) closeToCommit(t *transaction) {
	t.closedBy.Store(&errCommitting)
	t.isCommitting = true
	t.stopTimer()
}

// commit commits a transaction that closeToCommit has closed. With bumps, its holder goes on to the next epoch.
// It fails with ErrAborted or ErrUnfinished.
func (c *Coordinator) commit(t *transaction, bumps bool) error {
	firsts, err := c.syncRecords(t)
	if err == nil {
		failpoint.Reach(failpoint.BeforeDecision, t.name)
		err = c.decide(t, firsts, bumps)
	}
	if err != nil {
		cause := fault.Of(ErrAborted, "transaction %.200q was aborted, since it could not be committed: %w", t.name, err)
		c.mu.Lock()
		c.closeToAbort(t, cause, true)
		c.mu.Unlock()
		_ = c.finish(t) // A failure is reported, and tried again.
		return cause
	}
	return c.finish(t)
}

// syncRecords puts on the disk the transaction's records, and those that its cursors are to pass. It returns
// where the transaction begins in each partition that has any of its records.
func (c *Coordinator) syncRecords(t *transaction) (firsts map[string]int64, _ error) {
	c.mu.Lock()
	written := t.partitionNames()
	cursors := t.savedCursors()
	c.mu.Unlock()
	firsts = map[string]int64{}
	syncedTo := map[string]int64{}
	for _, cursor := range cursors {
		syncedTo[cursor.Partition] = max(syncedTo[cursor.Partition], cursor.To.Offset)
	}
	for _, name := range written {
		err := c.withPartition(name, func(p *partition.Partition) error {
			if first, isOpen := p.TransactionOf(t.producer.ID); isOpen {
				firsts[name] = first
				syncedTo[name] = record.NoEnd
			}
			return p.Writable() // After a failed sync and a reload, it may have lost all the transaction's records.
		})
		if err != nil {
			return nil, err
		}
	}
	return firsts, inParallel(slices.Sorted(maps.Keys(syncedTo)), func(name string) error {
		return c.withPartition(name, func(p *partition.Partition) error { return p.SyncTo(syncedTo[name]) })
	})
}

func inParallel[T any](items []T, do func(T) error) error {
	if len(items) == 1 {
		return do(items[0])
	}
	var group errgroup.Group
	group.SetLimit(maxSyncs)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

var errNotLoaded = errors.New("it could not be loaded")

// withPartition calls use, unless the partition has been removed. As in Kafka, a transaction goes on without such a one.
func (c *Coordinator) withPartition(name string, use func(*partition.Partition) error) error {
	p := c.store.Partition(name)
	err := errNotLoaded
	if p != nil && p.IsLoaded() {
		err = use(p)
	}
	if p == nil || errors.Is(err, segmentset.ErrRemoved) {
		// Until the removal is synced, a power cut could bring the partition back without its part of a commit.
		err = c.log.disk.SyncDir(c.log.dir)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// decide adds a commit to the log, and leaves the sync to finish. It fails only if the decision is sure not to be there.
func (c *Coordinator) decide(t *transaction, firsts map[string]int64, bumps bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.prepareLog(); err != nil {
		return err
	}
	maps.DeleteFunc(firsts, func(name string, _ int64) bool { return !t.partitions[name] }) // It was removed meanwhile.
	c.lastSerial++
	e := entry{Commit: &decision{Serial: c.lastSerial, Producer: t.producer, Firsts: firsts, Cursors: c.cursorsToReplace(t)}}
	if t.holder != nil {
		e.Holder = new(c.nextState(t.holder, CompleteCommit, bumps))
	}
	if bumps {
		e.Commit.Producer.Epoch++
	}
	if err := c.log.append(e); fault.IsFull(err) {
		return err
	}
	if t.holder != nil {
		t.holder.holderState = *e.Holder
	}
	t.decision = e.Commit
	t.markerEpoch = e.Commit.Producer.Epoch
	c.decisions[e.Commit.Serial] = e.Commit
	return nil
}

// cursorsToReplace returns a transaction's cursors, each with the version that it is to replace. Whoever moves
// one after that comes later than the commit, and must not be undone by it. The caller holds mu.
func (c *Coordinator) cursorsToReplace(t *transaction) []savedCursor {
	cursors := t.savedCursors()
	for i, cursor := range cursors {
		if t.holder == nil {
			cursors[i].Replaces = t.checked.Version()
		} else if p := c.store.Partition(cursor.Partition); p != nil {
			cursors[i].Replaces = p.AllCursors()[cursor.Name].Version()
		}
	}
	return cursors
}

// abort aborts a transaction and fences its holder. It reports false if the transaction is ending already.
func (c *Coordinator) abort(t *transaction, cause error) bool {
	c.mu.Lock()
	isOpen := t.checkOpen() == nil
	if isOpen {
		c.closeToAbort(t, cause, true)
	}
	c.mu.Unlock()
	if isOpen {
		_ = c.finish(t) // A failure is reported, and tried again.
	}
	return isOpen
}

// closeToAbort decides that a transaction is aborted. With bumps, its holder goes on to the next epoch. The
// caller holds mu, and then calls finish.
func (c *Coordinator) closeToAbort(t *transaction, cause error, bumps bool) {
	if !errors.Is(cause, ErrAborted) {
		cause = fault.Of(ErrAborted, "the transaction was aborted: %w", cause)
	}
	t.closedBy.Store(&cause)
	t.isCommitting = false
	t.stopTimer()
	c.countPending(t, -1)
	clear(t.cursors)
	if h := t.holder; h != nil {
		h.holderState = c.nextState(h, CompleteAbort, bumps)
		c.logOrCatchUp(entry{Holder: &h.holderState})
		if bumps {
			t.markerEpoch++
		}
	}
}

// finish writes the markers and cursors of a transaction that is decided. If that fails, it is tried again later.
func (c *Coordinator) finish(t *transaction) error {
	t.finishing.Lock()
	defer t.finishing.Unlock()
	c.mu.Lock()
	isLive := c.live[t.producer.ID] == t
	isCommitted := t.decision != nil
	c.mu.Unlock()
	if !isLive {
		return nil
	}
	var err error
	if isCommitted {
		err = c.finishCommit(t)
	} else {
		err = c.finishAbort(t)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.forget(t)
		return nil
	}
	err = fault.Of(ErrUnfinished, "transaction %.200q is decided, but cannot be finished yet: %w", t.name, err)
	if !t.hasFailed {
		c.report("", err)
	}
	t.hasFailed = true
	t.stopTimer()
	t.timer = c.later(retryDelay, func() { _ = c.finish(t) })
	return err
}

func (c *Coordinator) finishAbort(t *transaction) error {
	if t.holder != nil {
		_ = c.syncLog() // This only keeps the holder's epoch. Without it, the holder is fenced after a power cut.
	}
	return c.writeMarkers(t, false)
}

func (c *Coordinator) finishCommit(t *transaction) error {
	if err := c.syncLog(); err != nil {
		return err
	}
	failpoint.Reach(failpoint.AfterDecision, t.name)
	c.completing.RLock()
	defer c.completing.RUnlock()
	c.mu.Lock()
	touched := t.partitionNames()
	cursors := slices.Clone(t.decision.Cursors)
	t.isHalfDone = true
	c.mu.Unlock()
	c.tellWatchers(append(touched, partitionsOf(cursors)...))
	err := c.writeMarkers(t, true)
	failpoint.Reach(failpoint.AfterMarkers, t.name)
	if err := errors.Join(err, c.saveCursors(t.decision, cursors)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.isHalfDone = false
	return nil
}

// writeMarkers gives a marker to each of the transaction's partitions that has yet to get one.
func (c *Coordinator) writeMarkers(t *transaction, commits bool) (failure error) {
	c.mu.Lock()
	names := t.partitionNames()
	producer := record.Producer{ID: t.producer.ID, Epoch: t.markerEpoch}
	c.mu.Unlock()
	for _, name := range names {
		err := c.withPartition(name, func(p *partition.Partition) error { return p.EndTransaction(producer, commits) })
		// A partition that is not loaded gets its marker from recovery, when it is.
		if err == nil || errors.Is(err, errNotLoaded) {
			c.mu.Lock()
			delete(t.partitions, name)
			c.mu.Unlock()
		} else {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}

// saveCursors saves a decision's cursors in some partitions, and then durably takes them out of the decision.
func (c *Coordinator) saveCursors(d *decision, cursors []savedCursor) error {
	if len(cursors) == 0 {
		return nil
	}
	err := inParallel(cursors, func(cursor savedCursor) error {
		return c.withPartition(cursor.Partition, func(p *partition.Partition) error {
			return p.CommitDecided(cursor.Name, cursor.Replaces, cursor.To)
		})
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	d.dropCursorsIn(partitionsOf(cursors))
	c.logOrCatchUp(entry{CursorsSaved: d.Serial, SavedIn: partitionsOf(cursors)})
	c.mu.Unlock()
	return c.syncLog()
}

// forget drops a transaction that has finished. The caller holds mu.
func (c *Coordinator) forget(t *transaction) {
	t.stopTimer()
	c.countPending(t, -1)
	delete(c.live, t.producer.ID)
	if t.holder != nil {
		t.holder.current = nil
		return
	}
	delete(c.direct, t.name)
	c.spareIDs = append(c.spareIDs, t.producer.ID)
}
