package partition

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/wait"
)

// Partition is a sequence of records with rising offsets. It is safe for concurrent use.
type Partition struct {
	// Writer has the ways to append.
	Writer

	// Each part has its own file, fields and lock, and uses only those before it. None is ever replaced.
	*common
	waker      *wait.Waker
	segments   *segmentset.Set
	durability *durability
	producers  *producers
	appender   *appender
	cursors    *cursors
	upkeep     *upkeep

	// isNew is set by Create. Kafka's checkpoints may have a line about a removed partition of the same name.
	isNew bool
	// roomCheckedAt is the count of appended bytes at which the disk's free space was last looked at.
	roomCheckedAt atomic.Int64
	// onShut is run when the partition is closed or removed.
	onShut atomic.Pointer[func()]

	rewriting sync.Mutex // held to write a segment that will replace others

	loading wait.Semaphore // held while the partition loads
	loaded  atomic.Bool    // set under loading, and never cleared
}

// New describes the partition in a directory. It touches no file until it is loaded.
func New(store *Resources, topic PartitionTopic, name, dir string) *Partition {
	p := &Partition{common: &common{store: store, topic: topic}, waker: new(wait.Waker), loading: wait.NewMutex()}
	p.Writer = Writer{p: p}
	p.dir = segment.NewDir(store.ForSegments, name, dir, segmentOwner{p})
	p.flusher = &flusher{clock: p.dir.Clock, flush: p.flush, stopped: p.dir.ReadOnly}
	p.segments = segmentset.New(p.dir, store.ForSets)
	p.durability = &durability{common: p.common, segments: p.segments, syncedBase: -1}
	p.producers = &producers{common: p.common, segments: p.segments}
	p.appender = &appender{
		common: p.common, waker: p.waker, segments: p.segments, durability: p.durability, producers: p.producers,
		afterKeyedAppend: p.compactIfDiskIsShort,
	}
	p.cursors = newCursors(p.common)
	p.upkeep = &upkeep{common: p.common, segments: p.segments, durability: p.durability, producers: p.producers}
	return p
}

// Dir returns the partition's directory, for what keeps files of its own there.
func (p *Partition) Dir() *segment.Dir { return p.dir }

// Set returns the partition's segments, to read.
func (p *Partition) Set() *segmentset.Set { return p.segments }

// TopicName returns the name of the partition's topic.
func (p *Partition) TopicName() string { return p.topic.Name() }

// Others returns the topic's other partitions, loaded or not.
func (p *Partition) Others() []*Partition { return p.topic.OthersThan(p) }

// MayHaveTransactions is false if the log is known to have none.
func (p *Partition) MayHaveTransactions() bool { return p.hasTransactions.Load() }

// Writable returns why the partition takes no writes, or nil.
func (p *Partition) Writable() error { return p.writable() }

// OnShut has f run when the partition is closed or removed, in place of any earlier function.
func (p *Partition) OnShut(f func()) { p.onShut.Store(&f) }

// Name returns "topic/number".
func (p *Partition) Name() string { return p.dir.Name }

// Number returns the partition's number.
func (p *Partition) Number() int { return p.dir.Number }

// Settings returns the settings in force.
func (p *Partition) Settings() settings.Settings { return *p.dir.Settings() }

// Start returns the first retained offset.
func (p *Partition) Start() int64 { return p.segments.Start() }

// End returns the offset that the next record will get or, unless the store
// reads uncommitted records, that of the first open transaction.
func (p *Partition) End() int64 { return p.segments.End() }

// LogEnd returns the offset that the next record will get, even past an open transaction.
func (p *Partition) LogEnd() int64 { return p.segments.LogEnd() }

// OffsetAt returns the offset of the first record that is dated timestamp or later, or else End.
func (p *Partition) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	return p.segments.OffsetAt(ctx, timestamp)
}

// OffsetAfterEarlier returns an offset, from or a later one, from which on no record is dated before timestamp.
func (p *Partition) OffsetAfterEarlier(ctx context.Context, timestamp, from int64) (int64, error) {
	return p.segments.OffsetAfterEarlier(ctx, timestamp, from)
}

// Modified returns when the partition was last written.
func (p *Partition) Modified() time.Time { return p.segments.Active().ModTime() }

// Changed returns a channel that the next append closes, as does the end of the
// partition. Take it before the read that finds nothing, then wait on it.
func (p *Partition) Changed() <-chan struct{} { return p.waker.Next() }

// Sync puts every record appended so far on the disk. Appends go on meanwhile.
// Once it has failed, the partition refuses writes until it is opened again.
func (p *Partition) Sync() error { return p.durability.sync() }

// DeleteBefore durably moves the start offset up to offset, and removes the
// segments that this leaves without records. If space is short, it also frees that of the
// deleted records in the next one.
func (p *Partition) DeleteBefore(offset int64) error {
	if end := p.End(); offset > end {
		return segmentset.PastTheEnd(offset, p.Start(), end)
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
	return p.topic.StartMoved(p)
}

// SettingsChanged sets the timers again, since flush.ms and file.delete.delay.ms may have changed.
func (p *Partition) SettingsChanged() {
	p.segments.Reap()
	if p.durability.unsynced() > 0 {
		p.flusher.flushWithin(p.dir.Settings().FlushMs)
	}
}

// flush is what the flusher's timer runs.
func (p *Partition) flush() {
	p.store.flushes.Lock()
	defer p.store.flushes.Unlock()
	p.flusher.started()
	if p.AwaitLoad() && p.writable() == nil { // a load that fails may have set the timer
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

func (p *Partition) Close() error {
	p.upkeep.summarizing.Lock()
	defer p.upkeep.summarizing.Unlock()
	return p.whileUnchanging(func() error {
		defer p.shut(ErrClosed)
		if p.dir.ReadOnly {
			return nil
		}
		if active := p.segments.Active(); active.CloseTimeIndex() {
			p.flusher.saveLater(active)
		}
		if err := p.upkeep.saveSummaries((*segment.Segment).SaveSummary); err != nil {
			return err
		}
		return p.durability.syncState()
	})
}

// MoveAway renames the partition's directory, which ends all use of it.
func (p *Partition) MoveAway(to string, withRecords bool) error {
	return p.whileUnchanging(func() error {
		if err := p.dir.Readable(); err != nil {
			return err
		}
		if err := p.CheckEmpty(); err != nil && !withRecords {
			return err
		}
		removed := fault.Of(segmentset.ErrRemoved, "partition %s was removed", p.dir.Name)
		return p.segments.WhileRemoving(func() error {
			err := p.dir.FS.MoveAway(p.dir.Path, to, removed, func() { p.dir.Shut(removed) })
			if err == nil {
				p.shut(removed)
				p.store.ForSets.Stash.Apply(handover.Delete(p.failureKey()))
			}
			return err
		})
	})
}

// shut makes every later call fail with reason. It is called within whileUnchanging.
func (p *Partition) shut(reason error) {
	p.durability.whileIdle(func() {
		p.dir.Shut(reason)
		p.release()
		p.waker.End()
	})
}

// release stops the timers, and closes every file and mapping. It saves nothing.
func (p *Partition) release() {
	p.flusher.stop()
	if f := p.onShut.Load(); f != nil {
		(*f)()
	}
	p.segments.FreeAllRetired()
	p.segments.Release()
	for _, seg := range p.upkeep.stranded {
		seg.Release()
	}
}

// Abandon ends a read-only partition whose files another process has changed.
func (p *Partition) Abandon() {
	if p.AwaitLoad() {
		_ = p.whileUnchanging(func() error { // This function cannot fail.
			p.shut(p.dir.MarkOutdated())
			return nil
		})
	}
}

func (p *Partition) CheckEmpty() error {
	if p.Start() < p.LogEnd() {
		return fault.Of(ErrHasRecords, "%s holds records", p.dir.Name)
	}
	return nil
}
