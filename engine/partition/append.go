package partition

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/wait"
)

// Writer appends to a partition. It is a plain value, and is safe for concurrent use.
type Writer struct {
	p           *Partition
	observer    Observer    // may be nil
	transaction Transaction // may be nil
}

// Observer is told the log's end before and after each append, while no other append can run.
type Observer interface {
	Begin(end int64)
	End(end int64)
}

// WithObserver returns a writer that reports the log's end to o before and after each append. A
// restarted worker uses that to tell what was already stored.
func (p *Partition) WithObserver(o Observer) Writer { return Writer{p: p, observer: o} }

// appender owns the end of a partition: it adds batches, and starts new segments. It leaves syncing to
// the background flush, unless the settings ask for more, or the state file must change first.
type appender struct {
	*common
	segments   *segmentset.Set
	durability *durability
	producers  *producers
	epochs     *epochs
	// compactIfDiskIsShort is called, without mu, after each append to a compacted topic.
	compactIfDiskIsShort func()

	// mu is held for each append. The appender's methods are called with it held, unless they say otherwise.
	mu sync.Mutex

	followers wait.Waker                 // wakes the readers who wait for more records
	lastFault atomic.Pointer[writeFault] // nil if the last append succeeded; read without mu
}

// writeFunc is the work of one append, which runs with appender.mu held.
type writeFunc func(set *settings.Settings, now time.Time) error

// run is the frame around every append. It asks the quota for room, takes mu and calls write.
// Afterwards it syncs, if flush.messages or flush.ms asks for that.
func (a *appender) run(needed Need, write writeFunc) error {
	set := a.dir.Settings()
	needed.OnlyTombstones = needed.OnlyTombstones && set.Compact
	a.store.clockWatch.checkForJump()
	err := a.writeWithinQuota(needed, write, set)
	if errors.Is(err, datadir.ErrOverQuota) {
		a.lastFault.Store(&writeFault{cause: err})
	}
	if err == nil && set.Compact && needed.Bytes > 0 && !a.store.isReplica {
		a.compactIfDiskIsShort()
	}
	syncErr := a.syncIfDue(set) // Even a failed append may have stored some batches.
	return cmp.Or(err, syncErr)
}

func (a *appender) writeWithinQuota(needed Need, write writeFunc, set *settings.Settings) error {
	if err := a.store.Quota.Claim(a.topic.Name(), needed); err != nil {
		return err
	}
	defer a.store.Quota.Unclaim(needed)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.Writable(); err != nil {
		return err
	}
	return write(set, a.dir.Clock.Now())
}

// run is appender.run for records that have no offsets yet. It refuses them while a transaction that nobody
// will end would hide them, and tells the observer which offsets they took.
func (w Writer) run(needed Need, write writeFunc) error {
	a := w.p.appender
	if w.transaction != nil {
		if err := w.transaction.Join(w.p); err != nil {
			return err
		}
	}
	return a.run(needed, func(set *settings.Settings, now time.Time) error {
		if err := a.producers.checkNoneHides(); err != nil {
			a.noteResult(0, err)
			return err
		}
		if w.transaction != nil {
			if err := a.enterTransaction(w.transaction); err != nil {
				return err
			}
		}
		if w.observer == nil {
			return write(set, now)
		}
		w.observer.Begin(a.segments.LogEnd())
		err := write(set, now)
		w.observer.End(a.segments.LogEnd())
		return err
	})
}

// write is appender.writeNew for batches that are not yet marked as part of the writer's transaction.
func (w Writer) write(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (stored int, err error) {
	for rest, i := buf, 0; w.transaction != nil && i < len(batches); i++ {
		b := record.Batch(rest[:batches[i].Size])
		if b.Magic() < 2 {
			return 0, fault.New(syscall.EINVAL, "a batch in format v1 cannot be part of a transaction")
		}
		b.SetTransaction(w.transaction.Producer())
		rest = rest[len(b):]
	}
	return w.p.appender.writeNew(buf, batches, set, now)
}

// syncIfDue syncs if flush.messages or flush.ms=0 asks for it. It is called without mu, so that
// appends go on meanwhile.
func (a *appender) syncIfDue(set *settings.Settings) error {
	if unsynced := a.durability.unsynced(); unsynced >= set.FlushMessages || unsynced > 0 && set.FlushMs == 0 {
		return a.durability.sync()
	}
	return nil
}

// whileIdle takes mu, and so runs f while no append is under way.
func (a *appender) whileIdle(f func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return f()
}

// assignOffsets gives batches the offsets that come next, and the leader epoch.
func (a *appender) assignOffsets(buf []byte, batches []record.Built) {
	next := a.segments.LogEnd()
	for _, built := range batches {
		b := record.Batch(buf[:built.Size])
		next += built.Span
		b.SetLastOffset(next - 1)
		a.epochs.stamp(b)
		buf = buf[built.Size:]
	}
}

// writeNew gives batches the next offsets and stores them. It returns how many it stored.
func (a *appender) writeNew(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (stored int, err error) {
	a.assignOffsets(buf, batches)
	if set.LogAppendTime {
		a.assignTime(buf, batches, now)
	}
	return a.write(buf, batches, set, now)
}

// assignTime replaces the dates that writers gave their records by the time of the append.
func (a *appender) assignTime(buf []byte, batches []record.Built, now time.Time) {
	stamp := a.stampAt(now)
	a.lastStamp.Store(stamp)
	for i, built := range batches {
		record.Batch(buf[:built.Size]).SetAppendTime(stamp)
		batches[i].Dates = record.Dates{Any: true, Earliest: stamp, Latest: stamp}
		buf = buf[built.Size:]
	}
}

// write stores batches that have their offsets, with one system call for each segment that they
// reach. It returns how many it stored.
func (a *appender) write(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (stored int, err error) {
	if len(batches) == 0 {
		return 0, nil
	}
	defer func() { a.noteResult(len(buf), err) }()
	if err := a.store.Reserve.Require(); err != nil {
		return 0, err
	}
	if err := a.epochs.ensureSaved(); err != nil {
		return 0, err
	}
	return a.writeUsingReserve(buf, batches, set, now)
}

// writeUsingReserve is write, but may take the space that is reserved for a full disk.
func (a *appender) writeUsingReserve(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (stored int, _ error) {
	for stored < len(batches) {
		seg, count, size, err := a.segmentWithRoom(buf, batches[stored:], set, now)
		if err != nil {
			return stored, err
		}
		n, err := seg.Append(buf[:size], batches[stored:stored+count], set, now, a.publish)
		stored += n
		if n > 0 {
			a.followers.Wake()
			a.topic.Grew(a.dir.Name, a.dir.Number, a.segments.End())
			a.flusher.flushWithin(set.FlushMs)
		}
		if err != nil {
			return stored, err
		}
		buf = buf[size:]
	}
	return stored, nil
}

// publish lets readers see a batch that has just been written to the last segment.
func (a *appender) publish(b record.Batch) {
	if b.Transactional() {
		a.producers.noteTransactional(b)
	}
	end := b.LastOffset() + 1
	a.counts.offsets.Add(end - a.segments.LogEnd())
	a.segments.SetLogEnd(end)
	a.counts.bytes.Add(int64(len(b)))
}

// segmentWithRoom returns the segment to append to, which is a new one if the last is full or too old.
// It also returns how many of the batches that segment can take, and their size.
func (a *appender) segmentWithRoom(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (seg *segment.Segment, count, size int, err error) {
	for {
		seg = a.segments.Active()
		if err := seg.Prepare(context.Background()); err != nil {
			return nil, 0, 0, err
		}
		count, size = seg.Room(buf, batches, set, now)
		if count > 0 {
			return seg, count, size, nil
		}
		if err := a.roll(a.segments.LogEnd()); err != nil {
			return nil, 0, 0, err
		}
	}
}

// Roll starts a new segment, unless the last one is empty. It works on a full disk too, since the
// cleaner can free a segment only once it has a later one.
func (p *Partition) Roll() error {
	return p.appender.run(Need{}, func(*settings.Settings, time.Time) error {
		if p.segments.Active().Limit().Position == 0 {
			return nil
		}
		return p.appender.rollEvenIfFull()
	})
}

// rollIf takes mu, and starts a new segment if isWanted says so of the last one.
func (a *appender) rollIf(isWanted func(active *segment.Segment) bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.Writable(); err != nil {
		return err
	}
	if !isWanted(a.segments.Active()) {
		return nil
	}
	return a.rollEvenIfFull()
}

// rollEvenIfFull starts a segment at the log's end. On a full disk it uses the store's reserved space.
func (a *appender) rollEvenIfFull() error {
	return a.store.Reserve.Spend(func() error { return a.roll(a.segments.LogEnd()) })
}

// roll starts a segment at the offset base. It only creates files, and leaves syncing to the background flush.
func (a *appender) roll(base int64) error {
	sealed := a.segments.Active()
	if err := sealed.Prepare(context.Background()); err != nil {
		return err
	}
	seg, err := segment.Create(a.dir, base)
	if err != nil {
		return err
	}
	a.segments.Add(seg)
	sealed.FinishIndexes()
	a.flusher.saveSoon(sealed)
	return nil
}

// writeFault is why the last append failed, such as a full disk or an open transaction. It is kept only
// to be shown: unlike a failed sync, it does not stop the next append from trying.
type writeFault struct {
	cause     error
	needsFree int64 // if the disk was full, how many free bytes it must have for that append to fit
}

// noteResult remembers whether an append of size bytes failed, and why.
func (a *appender) noteResult(size int, err error) {
	if err == nil {
		a.lastFault.Store(nil)
		return
	}
	free, _ := a.dir.Disk.FreeBytes(a.store.dataDir) // It is 0 if it is unknown.
	a.lastFault.Store(&writeFault{cause: err, needsFree: min(free, math.MaxInt64-int64(size)) + int64(size)})
}

// currentFault says why an append is likely to fail now, or returns nil. It needs no lock.
func (a *appender) currentFault() error {
	last := a.lastFault.Load()
	switch {
	case last != nil && !fault.IsFull(last.cause):
		return last.cause
	case a.dir.ReadOnly:
		return nil
	case last != nil && errors.Is(last.cause, datadir.ErrOverQuota) && a.store.Quota.IsTight():
		return last.cause
	}
	free, err := a.dir.Disk.FreeBytes(a.store.dataDir)
	if err == nil && (free == 0 || last != nil && free < last.needsFree) {
		return datadir.ErrDiskFull
	}
	return nil
}
