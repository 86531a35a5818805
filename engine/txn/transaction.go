package txn

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
)

// transaction is one transaction, from its beginning until it has all its markers and cursors.
// Coordinator.mu guards its fields, unless they say otherwise.
type transaction struct {
	// These never change. holder is nil for a direct transaction.
	name     string
	holder   *holder
	producer record.Producer
	began    time.Time

	// partitions has those that may get records, and once the transaction is ending, those that have yet to get a marker.
	partitions map[string]bool
	cursors    map[cursorKey]partition.Cursor
	// checked is the cursor of a direct transaction, as it was when it was found to be in the right place.
	checked partition.Cursor
	// timer ends the transaction at its time-out, or tries again to finish it.
	timer clock.Timer

	// closedBy is nil while the transaction is open, and then says why it takes no more records. An append
	// looks at it under its partition's lock, so none can come after the marker.
	closedBy atomic.Pointer[error]
	// isBegunOnDisk means that a holder's transaction will be known after a power cut.
	isBegunOnDisk atomic.Bool
	// isCommitting is set from the request to commit on, unless the transaction is aborted after all.
	isCommitting bool
	// markerEpoch is the producer's epoch in the markers.
	markerEpoch int16
	// decision is set once the transaction can no longer be aborted.
	decision *decision
	// isHalfDone means that a disk error has stopped a commit among its markers and cursors.
	isHalfDone bool
	// hasFailed means that an attempt to finish it has failed, and the user has been told.
	hasFailed bool

	// finishing is held while the markers and cursors are written.
	finishing sync.Mutex
}

func newTransaction(name string, producer record.Producer, began time.Time) *transaction {
	return &transaction{
		name: name, producer: producer, began: began, markerEpoch: producer.Epoch,
		partitions: map[string]bool{}, cursors: map[cursorKey]partition.Cursor{},
	}
}

// checkOpen returns why the transaction takes no more records, or nil. It needs no lock.
func (t *transaction) checkOpen() error {
	if cause := t.closedBy.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (t *transaction) add(partitions []string, cursors []savedCursor) {
	for _, name := range partitions {
		t.partitions[name] = true
	}
	for _, cursor := range cursors {
		t.cursors[cursor.cursorKey] = cursor.To
	}
}

// forget takes a partition out of the transaction, and reports whether it was in it.
func (t *transaction) forget(name string) bool {
	before := len(t.partitions) + len(t.cursors)
	delete(t.partitions, name)
	maps.DeleteFunc(t.cursors, func(key cursorKey, _ partition.Cursor) bool { return key.Partition == name })
	return len(t.partitions)+len(t.cursors) < before
}

func (t *transaction) partitionNames() []string { return slices.Sorted(maps.Keys(t.partitions)) }

func (t *transaction) savedCursors() (all []savedCursor) {
	for key, to := range t.cursors {
		all = append(all, savedCursor{cursorKey: key, To: to})
	}
	slices.SortFunc(all, func(a, b savedCursor) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Name, b.Name))
	})
	return all
}

func (t *transaction) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// checkRoomToBegin fails if too many transactions are open. The caller holds mu.
func (c *Coordinator) checkRoomToBegin() error {
	if len(c.live) >= maxNames {
		return fault.Of(ErrTooLarge, "%d transactions are open, which is the limit", len(c.live))
	}
	return nil
}

// makeLive has the coordinator know of an open transaction, and abort it after a time. The caller holds mu.
func (c *Coordinator) makeLive(t *transaction, timeLeft time.Duration) {
	c.live[t.producer.ID] = t
	c.countPending(t, +1)
	c.abortAfter(t, timeLeft)
}

// abortAfter sets an open transaction's time-out anew. The caller holds mu.
func (c *Coordinator) abortAfter(t *transaction, timeLeft time.Duration) {
	t.stopTimer()
	t.timer = c.later(timeLeft, func() {
		cause := fault.Of(ErrAborted, "transaction %.200q was aborted at its time-out, %v after it began", t.name, c.clock.Now().Sub(t.began).Round(time.Second))
		if c.abort(t, cause) {
			c.report("", cause)
		}
	})
}

// countPending adds a transaction's cursors to those that are pending, or takes them away. The caller holds mu.
func (c *Coordinator) countPending(t *transaction, change int) {
	for key := range t.cursors {
		c.changePending(key, change)
	}
}

func (c *Coordinator) changePending(key cursorKey, change int) {
	if c.pending[key] += change; c.pending[key] == 0 {
		delete(c.pending, key)
	}
}

// addTo adds partitions and cursors to a live transaction. The caller holds mu.
func (c *Coordinator) addTo(t *transaction, partitions []string, cursors []savedCursor) {
	for _, cursor := range cursors {
		if _, isKnown := t.cursors[cursor.cursorKey]; !isKnown {
			c.changePending(cursor.cursorKey, +1)
		}
		t.cursors[cursor.cursorKey] = cursor.To
	}
	t.add(partitions, nil)
}
