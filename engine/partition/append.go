package partition

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/wait"
)

// appender owns the end of a partition: it adds batches, and starts new segments.
//
// Its invariant: one append runs at a time, and one that fails has stored only whole
// batches, from the first on. Syncing is left to the flusher, except where the settings
// ask for it, or a copied batch needs a change to the state file first.
type appender struct {
	*common
	waker      *wait.Waker
	segments   *segmentset.Set
	durability *durability
	producers  *producers
	// afterKeyedAppend is called, without mu, when a compacted partition has grown.
	afterKeyedAppend func()
	// leaderEpoch is the last that a broker gave the partition, or 0. Only loading sets it. Kafka's
	// consumers take a lower one for truncation, and read again.
	leaderEpoch int32

	// mu is held for each append. The appender's methods are called with it held, unless they say otherwise.
	mu sync.Mutex

	// lastFault is set under mu, and read without it.
	lastFault atomic.Pointer[writeFault]
}

// run makes room for what is needed, and calls write with mu held. Afterwards it syncs, if
// flush.messages or flush.ms asks for that.
func (a *appender) run(needed Need, write func(*settings.Settings, time.Time) error) error {
	set := a.dir.Settings()
	needed.OnlyTombstones = needed.OnlyTombstones && set.Compact
	a.store.calendar.notice(a.dir.Clock.Now())
	err := a.store.Quota.Within(a.topic.Name(), needed, func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if err := a.writable(); err != nil {
			return err
		}
		return write(set, a.dir.Clock.Now())
	})
	if errors.Is(err, datadir.ErrOverQuota) {
		a.lastFault.Store(&writeFault{cause: err})
	}
	if err == nil && set.Compact && needed.Bytes > 0 && !a.store.isReplica {
		a.afterKeyedAppend()
	}
	return cmp.Or(err, a.syncIfDue(set))
}

// syncIfDue is called without mu.
func (a *appender) syncIfDue(set *settings.Settings) error {
	if unsynced := a.durability.unsynced(); unsynced >= set.FlushMessages || unsynced > 0 && set.FlushMs == 0 {
		return a.durability.sync()
	}
	return nil
}

// runAppend is run for a write that gives records the next offsets. observer may be nil.
func (a *appender) runAppend(needed Need, observer Observer, write func(*settings.Settings, time.Time) error) error {
	return a.run(needed, func(set *settings.Settings, now time.Time) error {
		if err := a.checkVisible(); err != nil {
			return err
		}
		if observer == nil {
			return write(set, now)
		}
		observer.Begin(a.segments.LogEnd())
		err := write(set, now)
		observer.End(a.segments.LogEnd())
		return err
	})
}

// checkVisible refuses an append that an open transaction would hide from every reader.
func (a *appender) checkVisible() error {
	if end := a.segments.End(); end < a.segments.LogEnd() {
		err := fault.Of(ErrOpenTransaction, "a transaction is open from offset %d and would hide the record", end)
		a.noteWrite(0, err)
		return err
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
	for _, b := range batches {
		next += b.Span
		record.Batch(buf[:b.Size]).SetLastOffset(next - 1)
		if a.leaderEpoch > 0 {
			record.Batch(buf[:b.Size]).SetLeaderEpoch(a.leaderEpoch)
		}
		buf = buf[b.Size:]
	}
}

// write stores batches that have their offsets, with one write for each segment that they
// reach, and returns how many it stored.
func (a *appender) write(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (stored int, err error) {
	if len(batches) == 0 {
		return 0, nil
	}
	defer func() { a.noteWrite(len(buf), err) }()
	if err := a.store.Reserve.Require(); err != nil {
		return 0, err
	}
	for stored < len(batches) {
		seg, count, size, err := a.segmentWithRoom(buf, batches[stored:], set, now)
		if err != nil {
			return stored, err
		}
		n, err := seg.Append(buf[:size], batches[stored:stored+count], set, now, a.publish)
		if n > 0 {
			a.waker.Wake()
			a.topic.Grew(a.dir.Name, a.dir.Number, a.segments.End())
			a.flusher.flushWithin(set.FlushMs)
		}
		if stored += n; err != nil {
			return stored, err
		}
		buf = buf[size:]
	}
	return stored, nil
}

// publish lets readers see a batch that the active segment has just taken.
func (a *appender) publish(b record.Batch) {
	if b.Transactional() {
		a.producers.noteAppended(b)
	}
	a.counts.offsets.Add(b.LastOffset() + 1 - a.segments.LogEnd())
	a.segments.SetLogEnd(b.LastOffset() + 1)
	a.counts.bytes.Add(int64(len(b)))
}

// segmentWithRoom returns the active segment, after a roll if that is due, and
// how many of the batches and of their bytes it can take.
func (a *appender) segmentWithRoom(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (seg *segment.Segment, count, size int, err error) {
	for err == nil {
		seg = a.segments.Active()
		if err = seg.Prepare(context.Background()); err != nil {
			break
		}
		if count, size = seg.Room(buf, batches, set, now); count > 0 {
			break
		}
		err = a.roll(a.segments.LogEnd())
	}
	return seg, count, size, err
}

// Roll seals the active segment, unless it is empty, and starts a new one. That works on a full disk
// too, since the cleaner frees only sealed segments.
func (p *Partition) Roll() error {
	return p.appender.run(Need{}, func(*settings.Settings, time.Time) error {
		if p.segments.Active().Limit().Position == 0 {
			return nil
		}
		return p.store.Reserve.Spend(func() error { return p.appender.roll(p.LogEnd()) })
	})
}

// rollIfAllBefore takes mu, and starts a segment at offset if every record lies below
// that, since the active segment cannot be deleted. It may use the reserve, as deleting
// must work on a full disk.
func (a *appender) rollIfAllBefore(offset int64) error {
	return a.whileIdle(func() error {
		if err := a.writable(); err != nil || offset < a.segments.LogEnd() || a.segments.Active().Base >= offset {
			return err
		}
		return a.store.Reserve.Spend(func() error { return a.roll(offset) })
	})
}

// roll starts a segment at base. It leaves all syncing to the flusher.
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
