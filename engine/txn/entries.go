package txn

import (
	"maps"
	"slices"
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

// entry is one change in the coordinator's log. Any of its fields may be set together.
type entry struct {
	// Holder takes the place of what was known of its name.
	Holder *holderState `json:"holder,omitempty"`
	// Partitions and Cursors are added to the holder's open transaction.
	Partitions []string      `json:"partitions,omitempty"`
	Cursors    []savedCursor `json:"cursors,omitempty"`

	Commit *decision `json:"commit,omitempty"`
	// CursorsSaved is the serial number of a decision whose cursors in the partitions SavedIn must not be saved
	// again, since others may move them now.
	CursorsSaved int64    `json:"cursors_saved,omitempty"`
	SavedIn      []string `json:"saved_in,omitempty"`
}

// State is how far a holder has got, under Kafka's names.
type State string

// Only the first four are ever in the log. A holder shows one of the last two while its markers are being written.
const (
	Empty          State = "Empty"
	Ongoing        State = "Ongoing"
	CompleteCommit State = "CompleteCommit"
	CompleteAbort  State = "CompleteAbort"
	PrepareCommit  State = "PrepareCommit"
	PrepareAbort   State = "PrepareAbort"
)

// holderState is what lasts of a holder from one process to the next.
type holderState struct {
	Name     string          `json:"name"`
	Producer record.Producer `json:"producer"`
	// Previous is what the same client had before the last change of epoch, and may send again if it lost the answer.
	// It is nil if that change was for a new client.
	Previous *record.Producer `json:"previous,omitempty"`
	Timeout  time.Duration    `json:"timeout_ns"`
	State    State            `json:"state"`
	// Since is when it came to that state.
	Since time.Time `json:"since"`
}

type cursorKey struct {
	Partition string `json:"partition"`
	Name      string `json:"name"`
}

type savedCursor struct {
	cursorKey
	To partition.Cursor `json:"to"`
	// Replaces, in a decision, is the cursor's version at the commit. It is zero if there was no such cursor.
	Replaces partition.Cursor `json:"replaces,omitzero"`
}

// decision is a commit, with all that recovery needs to finish it.
type decision struct {
	Serial int64 `json:"serial"`
	// Producer is the id of the transaction's batches, with the epoch of its markers.
	Producer record.Producer `json:"producer"`
	// Firsts has the offset at which the transaction begins in each partition that has any of its records.
	// That tells it from the same producer's other transactions.
	Firsts  map[string]int64 `json:"firsts,omitempty"`
	Cursors []savedCursor    `json:"cursors,omitempty"`
}

// dropCursorsIn takes the cursors of some partitions, whose names are in order, out of the decision.
func (d *decision) dropCursorsIn(partitions []string) {
	d.Cursors = slices.DeleteFunc(d.Cursors, func(cursor savedCursor) bool {
		_, found := slices.BinarySearch(partitions, cursor.Partition)
		return found
	})
}

// partitionsOf returns the names of the partitions that have some cursors, which are in order.
func partitionsOf(cursors []savedCursor) (names []string) {
	for _, cursor := range cursors {
		names = append(names, cursor.Partition)
	}
	return slices.Compact(names)
}

// apply takes an entry of the log into the coordinator's memory, while that loads.
func (c *Coordinator) apply(e entry) {
	if state := e.Holder; state != nil {
		h := c.holders[state.Name]
		if h == nil || h.State != Ongoing || state.State != Ongoing {
			h = new(holder)
			c.holders[state.Name] = h
		}
		h.holderState = *state
		if h.State == Ongoing && h.current == nil {
			h.current = newTransaction(h.Name, h.Producer, h.Since)
			h.current.holder = h
		}
		if h.current != nil {
			h.current.add(e.Partitions, e.Cursors)
		}
	}
	if d := e.Commit; d != nil {
		c.decisions[d.Serial] = d
		c.lastSerial = max(c.lastSerial, d.Serial)
	}
	if d := c.decisions[e.CursorsSaved]; d != nil {
		d.dropCursorsIn(e.SavedIn)
	}
}

// entries returns the shortest log that has the coordinator's state. The caller holds mu.
func (c *Coordinator) entries() (all []entry) {
	for _, serial := range slices.Sorted(maps.Keys(c.decisions)) {
		all = append(all, entry{Commit: c.decisions[serial]})
	}
	for _, name := range slices.Sorted(maps.Keys(c.holders)) {
		h := c.holders[name]
		e := entry{Holder: &h.holderState}
		if h.State == Ongoing {
			e.Partitions, e.Cursors = h.current.partitionNames(), h.current.savedCursors()
		}
		all = append(all, e)
	}
	return all
}
