package partition

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/wait"
)

// durability owns a partition's state file, and syncs its records.
//
// Its invariant: the state file never counts a record that is not synced. So every
// change of the state syncs the records first.
type durability struct {
	*common
	segments *segmentset.Set

	// mu is held for each sync, and guards the three fields below it.
	mu         sync.Mutex
	state      state
	onDisk     stateOnDisk
	syncedBase int64 // of the last segment whose file name is known to be on the disk

	// syncing is set by the one caller of sync whose turn it is, and turnEnded wakes the others.
	syncing   atomic.Bool
	turnEnded wait.Waker

	// These repeat state.Synced and state.Compacted. They are set under mu and read
	// without it, so that nobody waits for a sync to learn them.
	syncedEnd, compacted atomic.Int64
	// allowedIsSaved means that this process has synced what the log is allowed to have. Loading does
	// not set it, since the last process may have died before its sync.
	allowedIsSaved atomic.Bool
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
	if err := d.dir.ReplaceFile(d.store.Reserve, datadir.StateFile, datadir.Envelope(d.state, stateSize)); err != nil {
		return err
	}
	next := d.state
	born, err := d.dir.FS.Born(d.dir.PathOf(datadir.StateFile))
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
func (d *durability) unsynced() int64 { return d.segments.LogEnd() - d.syncedEnd.Load() }

// whileIdle runs f while no sync is under way.
func (d *durability) whileIdle(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// sync returns once the records so far are on the disk. Those who come during a sync share the next.
func (d *durability) sync() error {
	if d.dir.ReadOnly {
		return nil
	}
	goal := d.segments.LogEnd()
	for waited := false; ; waited = true {
		turnEnded := d.turnEnded.Next()
		if waited && d.syncedEnd.Load() >= goal {
			return d.writable()
		}
		if d.syncing.CompareAndSwap(false, true) {
			defer d.turnEnded.Wake()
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
		d.dir.Report(fmt.Errorf("the recovery point could not be saved; no record is at risk: %w", err))
	}
	return nil
}

// syncSegments syncs the records, and moves the recovery point up to them. It does not
// write the state file. The caller holds mu.
func (d *durability) syncSegments() error {
	bytes, end := d.counts.bytes.Load(), d.segments.LogEnd()
	segments := d.segments.All()
	if end > d.state.Synced {
		// The segment that ends at the recovery point is synced too, since a failed
		// write may have been cut off it meanwhile.
		for _, seg := range segments[segment.Covering(segments, d.state.Synced-1):] {
			if err := d.syncLog(seg); err != nil {
				return err
			}
		}
	}
	if last := segments[len(segments)-1]; last.Base != d.syncedBase {
		if err := d.dir.Sync(); err != nil {
			return err
		}
		d.syncedBase = last.Base
	}
	if d.state.Synced != end {
		d.noteStateChanged()
	}
	d.state.Synced, d.state.LastStamp = end, d.lastStamp.Load()
	d.syncedEnd.Store(end)
	d.counts.syncedBytes.Store(bytes)
	return nil
}

func (d *durability) syncLog(seg *segment.Segment) error {
	began := d.dir.Clock.Now()
	err := seg.SyncLog()
	if d.store.onSync != nil {
		d.store.onSync(d.dir.Clock.Now().Sub(began))
	}
	return err
}

// noteStateChanged notes that the state file no longer matches the state. The caller holds mu.
func (d *durability) noteStateChanged() {
	if d.onDisk == stateSynced {
		d.onDisk = stateUnknown
	}
}

// writeState saves next and makes it the state. The caller holds mu.
func (d *durability) writeState(next state, durably bool) error {
	d.noteStateChanged()
	f, err := d.dir.FS.OpenFile(d.dir.PathOf(datadir.StateFile), os.O_WRONLY|os.O_CREATE)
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
	err := d.store.Reserve.Spend(func() error { return d.writeState(next, true) })
	d.compacted.Store(d.state.Compacted)
	return err
}

// allow durably adds to what the log may have. It must come before the first gap or transaction is written.
// Otherwise the gap would read as damage, and the next mount would not look for open transactions.
func (d *durability) allow(gaps segment.GapRule, transactions bool) error {
	if d.allowedIsSaved.Load() && gaps <= d.dir.Gaps() && (!transactions || d.hasTransactions.Load()) {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	gaps, transactions = max(gaps, d.dir.Gaps()), transactions || d.hasTransactions.Load()
	if err := d.changeLocked(func(s *state) { s.allow(gaps, transactions) }); err != nil {
		return err
	}
	d.dir.SetGaps(gaps)
	d.hasTransactions.Store(transactions)
	d.allowedIsSaved.Store(true)
	return nil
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
