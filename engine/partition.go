package engine

import (
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Partition is a sequence of records with rising offsets.
type Partition struct {
	// A partition is made of parts, each with its own file, fields and lock. A part uses only
	// those listed before it, apart from the three callbacks that newPartition gives to home.
	// None is ever replaced. docs/architecture.md gives the order in which locks are taken.
	*home
	bounds     *bounds
	waker      *waker
	segments   *segmentSet
	durability *durability
	appender   *appender
	cursors    *cursors
	upkeep     *upkeep
	keys       *keyIndex

	// These two are set before the partition is shared. startMoved has the store update
	// Kafka's checkpoint of start offsets. isNew marks a partition made by CreatePartition,
	// which ignores Kafka's checkpoints: a line there is about a removed one of its name.
	startMoved func() error
	isNew      bool
	// otherPartitions returns the rest of the topic's, loaded or not. It too is set before the partition is shared.
	otherPartitions func() []*Partition

	forRoom       compactionForRoom
	roomCheckedAt atomic.Int64 // the count of appended bytes at which the free space was last looked at

	serial int64 // set before the partition is shared; see Topic.Serial

	rewriting sync.Mutex // held to write a segment that will replace others

	loading semaphore   // held while the partition loads
	loaded  atomic.Bool // set under loading, and never cleared
}

func newPartition(shared *resources, name, dir string, inForce *atomic.Pointer[settings.Settings]) *Partition {
	h := &home{resources: shared, name: name, dir: dir, fs: &vfs.Fence{FS: shared.disk}, inForce: inForce}
	_, h.number, _ = datadir.ParsePartitionDirName(filepath.Base(dir))
	p := &Partition{home: h, bounds: &bounds{home: h}, waker: new(waker), loading: newMutex()}
	p.otherPartitions = func() []*Partition { return nil }
	p.segments = newSegmentSet(h, p.bounds)
	p.durability = &durability{home: h, bounds: p.bounds, segments: p.segments, syncedBase: -1}
	p.appender = &appender{home: h, bounds: p.bounds, waker: p.waker, segments: p.segments, durability: p.durability}
	p.appender.afterKeyedAppend = p.compactIfDiskIsShort
	p.cursors = newCursors(h)
	p.upkeep = &upkeep{home: h, bounds: p.bounds, segments: p.segments, durability: p.durability}

	p.keys = &keyIndex{p: p, busy: newMutex()}

	h.flusher = &flusher{clock: h.clock, flush: p.flush, stopped: h.readOnly}
	h.progress = &progressLog{end: p.bounds.end}
	h.outcomeOf = p.segments.outcomeOf
	return p
}

// Name returns "topic/number".
func (p *Partition) Name() string { return p.name }

// Number returns the partition's number.
func (p *Partition) Number() int { return p.number }

// Settings returns the settings in force.
func (p *Partition) Settings() settings.Settings { return *p.settings() }

// Start returns the first retained offset.
func (p *Partition) Start() int64 { return p.bounds.start.Load() }

// End returns the offset that the next record will get or, unless the store
// reads uncommitted records, that of the first open transaction.
func (p *Partition) End() int64 { return p.bounds.end() }

// LogEnd returns the offset that the next record will get, even past an open transaction.
func (p *Partition) LogEnd() int64 { return p.bounds.logEnd.Load() }

// Modified returns when the partition was last written.
func (p *Partition) Modified() time.Time { return p.segments.active().modTime() }

// Changed returns a channel that the next append closes, as does the end of the
// partition. Take it before the read that finds nothing, then wait on it.
func (p *Partition) Changed() <-chan struct{} { return p.waker.next() }

// Sync puts every record appended so far on the disk. Appends go on meanwhile.
// Once it has failed, the partition refuses writes until it is opened again.
func (p *Partition) Sync() error { return p.durability.sync() }

// DeleteBefore durably moves the start offset up to offset, and removes the
// segments that this leaves without records. If space is short, it also frees that of the
// deleted records in the next one.
func (p *Partition) DeleteBefore(offset int64) error {
	if end := p.End(); offset > end {
		return pastTheEnd(offset, p.Start(), end)
	}
	err := p.deleteBefore(offset)
	if err == nil {
		p.freeIfShort()
	}
	return err
}

func (p *Partition) deleteBefore(offset int64) error {
	if err := p.appender.rollIfAllBefore(offset); err != nil {
		return err
	}
	if err := p.upkeep.moveStart(offset); err != nil {
		return err
	}
	return p.startMoved()
}

// settingsChanged sets the timers again, since flush.ms and file.delete.delay.ms may have changed.
func (p *Partition) settingsChanged() {
	p.segments.reap()
	if p.durability.unsynced() > 0 {
		p.flusher.flushWithin(p.settings().FlushMs)
	}
}

// flush is what the flusher's timer runs.
func (p *Partition) flush() {
	p.flushes.lock()
	defer p.flushes.unlock()
	p.flusher.started()
	if p.awaitLoad() && p.writable() == nil { // a load that fails may have set the timer
		p.upkeep.flush()
	}
}

// whileUnchanging runs f while no segment, cursor or record can be added or removed.
func (p *Partition) whileUnchanging(f func() error) error {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	p.cursors.mu.Lock()
	defer p.cursors.mu.Unlock()
	return p.appender.whileIdle(f)
}

func (p *Partition) close() error {
	p.upkeep.summarizing.Lock()
	defer p.upkeep.summarizing.Unlock()
	return p.whileUnchanging(func() error {
		defer p.shut(ErrClosed)
		if p.readOnly {
			return nil
		}
		if active := p.segments.active(); active.closeTimeIndex() {
			p.flusher.saveLater(active)
		}
		if err := p.upkeep.saveSummaries((*segment).saveSummary); err != nil {
			return err
		}
		return p.durability.syncState()
	})
}

// moveAway renames the partition's directory, which ends all use of it.
func (p *Partition) moveAway(to string, withRecords bool) error {
	return p.whileUnchanging(func() error {
		if err := p.readable(); err != nil {
			return err
		}
		if err := p.checkEmpty(); err != nil && !withRecords {
			return err
		}
		removed := fault.Of(ErrRemoved, "partition %s was removed", p.name)
		return p.segments.whileRemoving(func() error {
			err := p.fs.MoveAway(p.dir, to, removed, func() { p.gone.Store(&removed) })
			if err == nil {
				p.shut(removed)
			}
			return err
		})
	})
}

// shut makes every later call fail with reason. It is called within whileUnchanging.
func (p *Partition) shut(reason error) {
	p.durability.whileIdle(func() {
		p.gone.Store(&reason)
		p.release()
		p.waker.end()
	})
}

// release stops the timers, and closes every file and mapping.
func (p *Partition) release() {
	p.flusher.stop()
	p.keys.release()
	p.segments.freeAllRetired()
	for _, seg := range slices.Concat(p.segments.all(), p.upkeep.stranded) {
		seg.release()
	}
}

func (p *Partition) checkEmpty() error {
	if p.Start() < p.LogEnd() {
		return fault.Of(ErrHasRecords, "%s holds records", p.name)
	}
	return nil
}
