package engine

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"topicfs/internal/data/datadir"
)

// durability owns a partition's state file, and syncs its records.
//
// Its invariant: the state file never counts a record that is not synced. So every
// change of the state syncs the records first.
type durability struct {
	*home
	bounds   *bounds
	segments *segmentSet

	// mu is held for each sync, and guards the three fields below it.
	mu         sync.Mutex
	state      state
	onDisk     stateOnDisk
	syncedBase int64 // of the last segment whose file name is known to be on the disk

	// syncing is set by the one caller of sync whose turn it is, and turnEnded wakes the others.
	syncing   atomic.Bool
	turnEnded waker

	// These repeat state.Synced and state.Compacted. They are set under mu and read
	// without it, so that nobody waits for a sync to learn them.
	syncedEnd, compacted atomic.Int64
	// sparseIsSaved means that this process has synced a state that allows gaps. Loading
	// does not set it, since the last process may have died before its sync. saveGapRule sets it.
	sparseIsSaved atomic.Bool
}

// stateSize is one sector, which disks write whole or not at all. Overwriting it in
// place needs no free space.
const stateSize = 512

// state is what a partition knows that its segments cannot tell it.
type state struct {
	// Synced is the recovery point: every record below it has been on the disk.
	Synced int64 `json:"synced"`
	Start  int64 `json:"start"`
	// Compacted is the offset below which no key occurs twice.
	Compacted int64 `json:"compacted"`
	// LastStamp is the last time that the partition gave to a record.
	LastStamp int64 `json:"last_stamp"`
	// Sparse allows gaps in the offsets. Abutting rules them out at the ends of segments.
	Sparse   bool    `json:"sparse"`
	Abutting bool    `json:"abutting,omitempty"`
	Arrival  arrival `json:"arrival,omitzero"`
}

// stateOnDisk is how far the state file can be trusted to survive a power cut.
type stateOnDisk int

const (
	stateUnknown stateOnDisk = iota // it may differ from the state in memory
	stateWritten                    // the last write has not been synced
	stateSynced
)

// restore takes the state that loading has worked out.
func (d *durability) restore(s state) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state = s
	d.syncedEnd.Store(s.Synced)
	d.compacted.Store(s.Compacted)
}

// replaceState syncs the records, and replaces a state file that is missing or wrong. It
// must come before the first append, as recovery needs the file to tell a crash from damage.
func (d *durability) replaceState() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.syncSegments(); err != nil {
		return err
	}
	if err := d.replaceFile(datadir.StateFile, datadir.Envelope(d.state, stateSize)); err != nil {
		return err
	}
	next := d.state
	born, err := d.fs.Born(d.path(datadir.StateFile))
	if next.Arrival.Born = born; err != nil || next == d.state {
		return err
	}
	return d.writeState(next, false) // if this is lost, the records only count as newly arrived
}

// resyncState durably writes a state that was just read, since the process that wrote it
// may have died before its sync.
func (d *durability) resyncState(s state) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.writeState(s, true)
}

// unsynced returns how many offsets a power cut could lose.
func (d *durability) unsynced() int64 { return d.bounds.logEnd.Load() - d.syncedEnd.Load() }

// whileIdle runs f while no sync is under way.
func (d *durability) whileIdle(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// sync returns once the records so far are on the disk. Those who come during a sync share the next.
func (d *durability) sync() error {
	if d.readOnly {
		return nil
	}
	goal := d.bounds.logEnd.Load()
	for waited := false; ; waited = true {
		turnEnded := d.turnEnded.next()
		if waited && d.syncedEnd.Load() >= goal {
			return d.writable()
		}
		if d.syncing.CompareAndSwap(false, true) {
			defer d.turnEnded.wake()
			defer d.syncing.Store(false)
			return d.syncNow()
		}
		<-turnEnded
	}
}

func (d *durability) syncNow() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.writable(); err != nil {
		return err
	}
	before := d.state.Synced
	if err := d.syncSegments(); err != nil || d.state.Synced == before {
		return err
	}
	if d.flusher.hasUnsaved() {
		d.flusher.flushWithin(saveDelayMs)
	}
	// If this write is lost, recovery only checks more. That is not worth a second sync.
	if err := d.writeState(d.state, false); err != nil {
		d.report(fmt.Errorf("the recovery point could not be saved; no record is at risk: %w", err))
	}
	return nil
}

// syncSegments syncs the records, and moves the recovery point up to them. It does not
// write the state file. The caller holds mu.
func (d *durability) syncSegments() error {
	bytes, end := d.counts.bytes.Load(), d.bounds.logEnd.Load()
	segments := d.segments.all()
	if end > d.state.Synced {
		// The segment that ends at the recovery point is synced too, since a failed
		// write may have been cut off it meanwhile.
		for _, seg := range segments[covering(segments, d.state.Synced-1):] {
			if err := seg.syncLog(); err != nil {
				return err
			}
		}
	}
	if last := segments[len(segments)-1]; last.base != d.syncedBase {
		if err := d.syncDir(); err != nil {
			return err
		}
		d.syncedBase = last.base
	}
	if d.state.Synced != end {
		d.markOutdated()
	}
	d.state.Synced, d.state.LastStamp = end, d.bounds.lastStamp.Load()
	d.syncedEnd.Store(end)
	d.counts.syncedBytes.Store(bytes)
	return nil
}

// markOutdated notes that the state file no longer matches the state. The caller holds mu.
func (d *durability) markOutdated() {
	if d.onDisk == stateSynced {
		d.onDisk = stateUnknown
	}
}

// writeState saves next and makes it the state. The caller holds mu.
func (d *durability) writeState(next state, durably bool) error {
	d.markOutdated()
	f, err := d.fs.OpenFile(d.path(datadir.StateFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(datadir.Envelope(next, stateSize), 0); err == nil && durably {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if d.state, d.onDisk = next, stateWritten; durably {
		d.onDisk = stateSynced
	}
	return nil
}

// syncState syncs the state file, if its last write was not.
func (d *durability) syncState() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.onDisk != stateWritten {
		return nil
	}
	return d.writeState(d.state, true)
}

// change syncs the records, and then durably changes the state.
func (d *durability) change(edit func(*state)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changeLocked(edit)
}

func (d *durability) changeLocked(edit func(*state)) error {
	if err := d.writable(); err != nil {
		return err
	}
	before := d.state
	if err := d.syncSegments(); err != nil {
		return err
	}
	next := d.state
	if edit(&next); next == before && d.onDisk == stateSynced {
		return nil
	}
	err := d.reserve.Spend(func() error { return d.writeState(next, true) })
	d.compacted.Store(d.state.Compacted)
	return err
}

// allowGaps durably marks the partition as sparse. It must come before the first gap in
// the offsets is written, or that would read as damage. It allows none at a segment's end.
func (d *durability) allowGaps() error {
	if d.sparseIsSaved.Load() {
		return nil
	}
	return d.saveGapRule()
}

// allowGapsBetweenSegments is allowGaps for a gap at the end of a segment.
func (d *durability) allowGapsBetweenSegments() error {
	d.abutting.Store(false)
	return d.saveGapRule()
}

func (d *durability) saveGapRule() error {
	err := d.change(func(s *state) { s.Sparse, s.Abutting = true, d.abutting.Load() })
	if err == nil {
		d.sparse.Store(true)
		d.sparseIsSaved.Store(true)
	}
	return err
}

// skipTo durably moves the recovery point to an offset past the end, and with restart the
// start too. It runs moveEnd before it lets go of mu, or a sync could save the old end again.
func (d *durability) skipTo(offset int64, restart bool, moveEnd func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.changeLocked(func(s *state) {
		if s.Synced = offset; restart {
			s.Start = offset
		}
	})
	if err != nil {
		return d.fail(err)
	}
	moveEnd()
	d.syncedEnd.Store(offset)
	return nil
}
