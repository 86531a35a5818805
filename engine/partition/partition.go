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
	// Writer gives the partition its Append methods.
	Writer

	// These are the parts that the package's comment lists. None is ever replaced.
	*common
	segments   *segmentset.Set
	durability *durability
	producers  *producers
	epochs     *epochs
	appender   *appender
	cursors    *cursors
	upkeep     *upkeep

	// isNew is set by Create, so that loading ignores Kafka's checkpoint files. A line there would be
	// about a removed partition of the same name.
	isNew   bool
	arrival arrival // set by loading

	// spaceCheckedAt is how many bytes had been appended when the disk's free space was last looked at.
	spaceCheckedAt atomic.Int64
	onShut         atomic.Pointer[func()]

	rewriting sync.Mutex     // held to write a segment that will replace others
	loading   wait.Semaphore // held while the partition loads
	loaded    atomic.Bool    // set under loading, and never cleared
}

// New returns the partition in dir, without touching a file. Call Create or EnsureLoaded before using it.
func New(store *Resources, topic Topic, name, dir string) *Partition {
	p := &Partition{common: &common{store: store, topic: topic}, loading: wait.NewMutex()}
	p.Writer = Writer{p: p}
	p.dir = segment.NewDir(store.ForSegments, name, dir, segmentOwner{p})
	p.flusher = &flusher{clock: p.dir.Clock, flush: p.flush, stopped: p.dir.ReadOnly}
	p.segments = segmentset.New(p.dir, store.ForSets)
	p.durability = &durability{common: p.common, segments: p.segments, syncedBase: -1}
	p.producers = &producers{segments: p.segments}
	p.epochs = &epochs{common: p.common, segments: p.segments}
	p.epochs.starts.Store(&firstEpochs)
	p.appender = &appender{
		common: p.common, segments: p.segments, durability: p.durability, producers: p.producers, epochs: p.epochs,
		compactIfDiskIsShort: p.compactIfDiskIsShort,
	}
	p.cursors = &cursors{common: p.common}
	p.cursors.saved.Store(&map[string]Cursor{})
	p.upkeep = &upkeep{common: p.common, segments: p.segments, durability: p.durability, producers: p.producers}
	return p
}

// Name returns "topic/number".
func (p *Partition) Name() string { return p.dir.Name }

// Number returns the partition's number within its topic.
func (p *Partition) Number() int { return p.dir.Number }

// TopicName returns the name of the partition's topic.
func (p *Partition) TopicName() string { return p.topic.Name() }

// Others returns the topic's other partitions, loaded or not.
func (p *Partition) Others() []*Partition { return p.topic.OthersThan(p) }

// Dir returns the partition's directory, for packages that keep files of their own there.
func (p *Partition) Dir() *segment.Dir { return p.dir }

// Set returns the partition's segments, for packages that read them.
func (p *Partition) Set() *segmentset.Set { return p.segments }

// Settings returns the topic's current settings.
func (p *Partition) Settings() settings.Settings { return *p.dir.Settings() }

// Start returns the first offset that has not been deleted.
func (p *Partition) Start() int64 { return p.segments.Start() }

// LogEnd returns the offset that the next record will get.
func (p *Partition) LogEnd() int64 { return p.segments.LogEnd() }

// End returns the offset at which readers stop. That is LogEnd, unless a transaction is open and the
// store shows only committed records. It is then the first offset of the oldest such transaction.
func (p *Partition) End() int64 { return p.segments.End() }

// OffsetAt returns the offset of the first record that is dated timestamp or later, or else End.
func (p *Partition) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	return p.segments.OffsetAt(ctx, timestamp)
}

// OffsetAfterEarlier returns an offset that lies past every record dated before timestamp, and is at least from.
func (p *Partition) OffsetAfterEarlier(ctx context.Context, timestamp, from int64) (int64, error) {
	return p.segments.OffsetAfterEarlier(ctx, timestamp, from)
}

// Modified returns when the partition was last written.
func (p *Partition) Modified() time.Time { return p.segments.Active().ModTime() }

// Changed returns a channel that is closed by the next append, or when the partition is closed or removed.
// To miss no record, take the channel first, then read, and wait on it if the read found nothing.
func (p *Partition) Changed() <-chan struct{} { return p.appender.followers.Next() }

// Sync puts every record appended so far on the disk. Appends go on meanwhile.
// Once it has failed, the partition refuses writes until it is opened again.
func (p *Partition) Sync() error { return p.durability.sync() }

// SettingsChanged sets the partition's timers again, since flush.ms and file.delete.delay.ms may have changed.
func (p *Partition) SettingsChanged() {
	p.segments.Reap()
	if p.durability.unsynced() > 0 {
		p.flusher.flushWithin(p.dir.Settings().FlushMs)
	}
}

// flush syncs the records and saves summaries in the background. The flusher's timer runs it.
func (p *Partition) flush() {
	p.store.flushes.Lock()
	defer p.store.flushes.Unlock()
	p.flusher.started()
	// Loading can set the timer and then fail, which leaves nothing to flush.
	if p.AwaitLoad() && p.Writable() == nil {
		p.upkeep.flush()
	}
}

// CheckEmpty fails with ErrHasRecords unless all the partition's records have been deleted.
func (p *Partition) CheckEmpty() error {
	if p.Start() < p.LogEnd() {
		return fault.Of(ErrHasRecords, "%s holds records", p.dir.Name)
	}
	return nil
}

// Close syncs the records and saves the summaries, so that the next load need read no log.
// Later calls fail with ErrClosed.
func (p *Partition) Close() error {
	p.upkeep.summarizing.Lock()
	defer p.upkeep.summarizing.Unlock()
	p.stopChanges()
	defer p.resumeChanges()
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
}

// MoveAway is the first step of removing a partition: it renames the directory, and later calls fail with
// segmentset.ErrRemoved. It refuses a partition that has records, unless withRecords is set.
func (p *Partition) MoveAway(to string, withRecords bool) error {
	p.stopChanges()
	defer p.resumeChanges()
	if err := p.dir.Readable(); err != nil {
		return err
	}
	if err := p.CheckEmpty(); err != nil && !withRecords {
		return err
	}
	removed := fault.Of(segmentset.ErrRemoved, "partition %s was removed", p.dir.Name)
	return p.segments.WhileRemoving(func() error {
		if err := p.dir.FS.MoveAway(p.dir.Path, to, removed, func() { p.dir.Shut(removed) }); err != nil {
			return err
		}
		p.shut(removed)
		p.store.ForSets.Stash.Apply(handover.Delete(p.failureKey()))
		return nil
	})
}

// Abandon closes a read-only partition whose files another process has changed. Later calls fail
// with datadir.ErrOutdated.
func (p *Partition) Abandon() {
	if p.AwaitLoad() {
		p.stopChanges()
		defer p.resumeChanges()
		p.shut(p.dir.MarkOutdated())
	}
}

// OnShut has f run when the partition is closed or removed. It replaces any function that was given earlier.
func (p *Partition) OnShut(f func()) { p.onShut.Store(&f) }

// stopChanges keeps segments, cursors and records from being added or removed, until resumeChanges.
func (p *Partition) stopChanges() {
	p.upkeep.mu.Lock()
	p.cursors.mu.Lock()
	p.appender.mu.Lock()
}

func (p *Partition) resumeChanges() {
	p.appender.mu.Unlock()
	p.cursors.mu.Unlock()
	p.upkeep.mu.Unlock()
}

// shut makes every later call fail with reason, and wakes those who wait for records. The caller
// has called stopChanges.
func (p *Partition) shut(reason error) {
	p.durability.whileIdle(func() {
		p.dir.Shut(reason)
		p.release()
		p.appender.followers.End()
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
	for _, seg := range p.upkeep.leftByFailedSwap {
		seg.Release()
	}
}

// segmentsWith returns the segments that cover the offsets in [from, to). There is always at least one.
func (p *Partition) segmentsWith(from, to int64) []*segment.Segment {
	segments := p.segments.All()
	first := segment.Covering(segments, from)
	last := segment.Covering(segments, max(from, to-1))
	return segments[first : last+1]
}

// sizeOf returns the bytes in the segments' logs, without their indexes.
func sizeOf(segments []*segment.Segment) (size int64) {
	for _, seg := range segments {
		size += seg.Limit().Position
	}
	return size
}
