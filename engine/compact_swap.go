package engine

import (
	"context"
	"fmt"

	"topicfs/internal/datadir"
	"topicfs/internal/record"
)

// A new segment replaces old ones in four steps, with Kafka's file names. The directory
// is synced after each step but the first.
//
//  1. Write and sync BASE.log.cleaned. After a crash, Open removes such a file.
//  2. Rename it to BASE.log.swap. This commits: after a crash, Open finishes the swap.
//  3. Take the old segments away.
//  4. Rename it to BASE.log.
//
// The new segment's last batch reaches into the last old one, with no records if
// need be, so the file itself says which segments it replaces.

const rewriteBuffer = 1 << 20

// rewriting is a new segment that compaction or a repair is writing. It belongs to one
// goroutine until swapIn puts the segment into the partition.
type rewriting struct {
	*segment
	buf       []byte
	committed bool
	// unmeasured stops add from extending the position indexes. It is set from the first
	// batch that may be hidden from readers, whose rendered size add cannot know.
	unmeasured bool
}

func (p *Partition) newRewriting(base int64) (*rewriting, error) {
	if err := p.durability.allowGaps(); err != nil {
		return nil, err
	}
	seg := newSegment(p.home, base)
	seg.name.Store(&segmentNames{datadir.SegmentName(base) + datadir.LogSuffix + datadir.CleanedSuffix, p.newAlias()})
	if err := datadir.RemoveIfPresent(p.fs, seg.logPath()); err != nil {
		return nil, err
	}
	if err := seg.create(); err != nil {
		return nil, err
	}
	return &rewriting{segment: seg, buf: make([]byte, 0, rewriteBuffer)}, nil
}

func (r *rewriting) add(b record.Batch, tally record.Tally) error {
	if len(r.buf)+len(b) > rewriteBuffer {
		if err := r.flush(); err != nil {
			return err
		}
	}
	r.buf = append(r.buf, b...)
	r.mu.Lock()
	defer r.mu.Unlock()
	if b.Control() {
		tally = record.Tally{}
	}
	from := r.end
	r.indexBatch(b, r.home.settings().IndexIntervalBytes)
	r.end = r.sum.End
	if !r.unmeasured {
		r.measureTally(from, r.end, tally)
	}
	return nil
}

func (r *rewriting) flush() error {
	f, err := r.acquire()
	if err != nil {
		return err
	}
	defer r.file.Release()
	if err := r.home.reserve.Require(); err != nil {
		return err
	}
	_, err = f.WriteAt(r.buf, r.end.Position-int64(len(r.buf)))
	r.buf = r.buf[:0]
	r.spillIndexes()
	return err
}

func (r *rewriting) abandon() {
	if !r.committed {
		_ = r.free() // the next Open removes what is left
	}
}

// finish completes and syncs the file. last is the last of the segments that it replaces.
func (r *rewriting) finish(ctx context.Context, last *segment) error {
	sum, err := last.describe(ctx)
	if err != nil {
		return err
	}
	if reach := max(sum.End.Offset-1, last.base); r.end.Offset <= reach {
		if err := r.add(record.Empty(reach), record.Tally{}); err != nil {
			return err
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	// Retention dates records with no timestamps by their file, so the old file's time is kept.
	r.end.Offset, r.modified = last.limit().Offset, last.modTime()
	if err := r.home.fs.Chtimes(r.logPath(), r.modified); err != nil {
		return err
	}
	r.closeTimeIndex()
	r.flushIndexes()
	f, err := r.acquire()
	if err != nil {
		return err
	}
	defer r.file.Release()
	return f.Sync()
}

// swapIn finishes r and puts it in the place of old, unless retention has removed those.
func (u *upkeep) swapIn(ctx context.Context, r *rewriting, old []*segment) error {
	if err := r.finish(ctx, old[len(old)-1]); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if old[0].retired.Load() {
		return errSegmentGone
	}
	// The whole log is synced first. Otherwise a power cut could lose the records that
	// displaced the dropped ones, or recovery could take the new segment for unsynced.
	if err := u.durability.change(func(*state) {}); err != nil {
		return err
	}
	final := datadir.SegmentName(r.base) + datadir.LogSuffix
	if err := r.rename(final+datadir.SwapSuffix, r.name.Load().alias); err != nil {
		return err
	}
	r.committed = true
	u.takeOut(old, r.segment, u.bounds.start.Load())
	if err := u.swap(r.segment, func() error { return u.segments.retire(old) }); err != nil {
		u.stranded = old
		return u.fail(fmt.Errorf("a compacted segment could not be swapped in: %w", err))
	}
	return nil
}

// swap takes a committed segment through steps 3 and 4.
func (u *upkeep) swap(seg *segment, removeOld func() error) error {
	if err := u.fs.SyncDir(u.dir); err != nil {
		return err
	}
	if err := removeOld(); err != nil {
		return err
	}
	if err := u.fs.SyncDir(u.dir); err != nil {
		return err
	}
	if err := seg.rename(datadir.SegmentName(seg.base)+datadir.LogSuffix, 0); err != nil {
		return err
	}
	u.flusher.saveSoon(seg)
	return u.fs.SyncDir(u.dir)
}
