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

// durability owns a partition's state file, and syncs its records. The state file must never count a
// record that is not synced, so every change of the state syncs the records first.
type durability struct {
	*common
	segments *segmentset.Set

	// mu is held for each sync, and guards the three fields below it.
	mu         sync.Mutex
	state      state
	onDisk     stateOnDisk
	syncedBase int64 // the base offset of the last segment whose directory entry is known to be synced

	// Callers of sync take turns. The one whose turn it is sets syncing, and turnEnded wakes the others.
	syncing   atomic.Bool
	turnEnded wait.Waker

	// These repeat parts of the state, so that they can be read without waiting for a sync to release mu.
	syncedEnd           atomic.Int64
	compacted           atomic.Int64
	mayHaveTransactions atomic.Bool

	// featuresAreSynced means that this process has synced a state that says which gaps and transactions the
	// log may have. Loading does not set it, since the last process may have died before its own sync.
	featuresAreSynced atomic.Bool
}

// stateOnDisk is how far the state file can be trusted to survive a power cut.
type stateOnDisk int

const (
	stateUnknown stateOnDisk = iota // The file may differ from the state in memory.
	stateWritten                    // The last write to the file has not been synced.
	stateSynced
)

// restore sets the state in memory to what loading has worked out.
func (d *durability) restore(s state) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state = s
	d.syncedEnd.Store(s.Synced)
	d.compacted.Store(s.Compacted)
}

// replaceState syncs the records, and replaces a state file that is missing or wrong. It must come before
// the first append, as recovery needs the file to tell an unsynced tail from damage.
func (d *durability) replaceState() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.syncSegments(); err != nil {
		return err
	}
	if err := d.dir.ReplaceFile(d.store.Reserve, datadir.StateFile, datadir.Envelope(d.state, stateSize)); err != nil {
		return err
	}
	born, err := d.dir.FS.Born(d.dir.PathOf(datadir.StateFile))
	if err != nil || born == d.state.Arrival.Born {
		return err
	}
	// The file holds its own creation time, which is known only now. That needs no sync: if it is lost,
	// the partition passes for a fresh copy, and retention only keeps its records longer.
	next := d.state
	next.Arrival.Born = born
	return d.writeState(next, false)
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

// sync returns once the records appended so far are on the disk. All the callers who arrive during one
// fsync share the next one.
func (d *durability) sync() error {
	if d.dir.ReadOnly {
		return nil
	}
	goal := d.segments.LogEnd()
	for waited := false; ; waited = true {
		turnEnded := d.turnEnded.Next()
		if waited && d.syncedEnd.Load() >= goal {
			return d.Writable()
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
	if err := d.Writable(); err != nil {
		return err
	}
	before := d.state.Synced
	if err := d.syncSegments(); err != nil {
		return err
	}
	if d.state.Synced == before {
		return nil
	}
	if d.flusher.hasUnsaved() {
		d.flusher.flushWithin(saveDelayMs)
	}
	// If the new recovery point is lost, recovery only checks more of the log. That is not worth a second sync.
	if err := d.writeState(d.state, false); err != nil {
		d.dir.Report(fmt.Errorf("the recovery point could not be saved; no record is at risk: %w", err))
	}
	return nil
}

// syncSegments syncs the records, and moves the recovery point in memory up to them. It does not
// write the state file. The caller holds mu.
func (d *durability) syncSegments() error {
	bytes := d.counts.bytes.Load()
	end := d.segments.LogEnd()
	segments := d.segments.All()
	if end > d.state.Synced {
		// A segment that ends exactly at the recovery point is synced too, since it may have been
		// truncated after a failed write.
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
	d.state.Synced = end
	d.state.LastStamp = d.lastStamp.Load()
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

// noteStateChanged notes that the state file may no longer match the state in memory. The caller holds mu.
func (d *durability) noteStateChanged() {
	if d.onDisk == stateSynced {
		d.onDisk = stateUnknown
	}
}

// writeState overwrites the state file with next, and then makes that the state in memory. The caller holds mu.
func (d *durability) writeState(next state, durably bool) error {
	d.noteStateChanged()
	f, err := d.dir.FS.OpenFile(d.dir.PathOf(datadir.StateFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(datadir.Envelope(next, stateSize), 0)
	if err == nil && durably {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	d.state = next
	d.onDisk = stateWritten
	if durably {
		d.onDisk = stateSynced
	}
	return nil
}

// syncState syncs the state file, if its last write was not synced.
func (d *durability) syncState() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.onDisk != stateWritten {
		return nil
	}
	return d.writeState(d.state, true)
}

// checkpoint syncs the records, and then a state file whose recovery point covers them.
func (d *durability) checkpoint() error { return d.change(func(*state) {}) }

// change syncs the records, and then durably changes the state.
func (d *durability) change(edit func(*state)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.changeLocked(edit)
}

func (d *durability) changeLocked(edit func(*state)) error {
	if err := d.Writable(); err != nil {
		return err
	}
	before := d.state
	if err := d.syncSegments(); err != nil {
		return err
	}
	next := d.state
	edit(&next)
	if next == before && d.onDisk == stateSynced {
		return nil
	}
	err := d.store.Reserve.Spend(func() error { return d.writeState(next, true) })
	d.compacted.Store(d.state.Compacted)
	return err
}

// mayHave returns which gaps and transactions the log may have. It needs no lock.
func (d *durability) mayHave() features {
	return features{gaps: d.dir.Gaps(), transactions: d.mayHaveTransactions.Load()}
}

// assume tells readers which gaps and transactions the log may have. It does not change the state file.
func (d *durability) assume(f features) {
	d.dir.SetGaps(f.gaps)
	d.mayHaveTransactions.Store(f.transactions)
}

// allow durably notes that the log may have gaps or transactions. It must come before the first is written.
// Otherwise a gap would read as damage, and the next mount would not look for open transactions.
func (d *durability) allow(more features) error {
	if allowed := d.mayHave(); d.featuresAreSynced.Load() && allowed.with(more) == allowed {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	allowed := d.mayHave().with(more)
	if err := d.changeLocked(func(s *state) { s.setMayHave(allowed) }); err != nil {
		return err
	}
	d.assume(allowed)
	d.featuresAreSynced.Store(true)
	return nil
}

// skipTo durably moves the recovery point, and with moveStart the start, to an offset past the log's end.
// It then runs moveEnd while it still holds mu, since a sync in between would save the old end again.
func (d *durability) skipTo(offset int64, moveStart bool, moveEnd func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.changeLocked(func(s *state) {
		s.Synced = offset
		if moveStart {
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
