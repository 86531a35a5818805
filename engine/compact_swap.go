package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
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
	// undecoded means that add is given no tallies.
	undecoded bool
}

// rewrite replaces old by a segment with the batches that fill gives it, unless fill reports no change.
// On a full disk it uses the reserve, and so may call fill twice.
func (p *Partition) rewrite(ctx context.Context, old []*segment, fill func(*rewriting) (changed bool, _ error)) (changed bool, err error) {
	if err := p.durability.allowGaps(); err != nil {
		return false, err
	}
	var out *rewriting
	err = p.reserve.Spend(func() (err error) {
		if out, err = p.newRewriting(old[0].base); err != nil {
			return err
		}
		if changed, err = fill(out); changed && err == nil {
			err = out.finish(ctx, old)
		}
		if err != nil || !changed {
			out.abandon()
		}
		return err
	})
	if err != nil || !changed {
		return false, err
	}
	defer out.abandon()
	defer p.quota.freeHeldFiles() // readers may hold the old segments, and the new one has asked for no room
	return true, p.upkeep.swapIn(out, old)
}

func (p *Partition) newRewriting(base int64) (*rewriting, error) {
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
	from := r.end
	r.indexBatch(b, r.home.settings().IndexIntervalBytes)
	r.end = r.sum.End
	if r.undecoded {
		return nil
	}
	r.noteContents(from, r.end, tally)
	if b.Control() {
		tally = record.Tally{}
	}
	if !r.unmeasured {
		r.measureTally(from, r.end, tally)
	}
	return nil
}

// flush asks the quota for nothing, since a rewriting is made to free space.
func (r *rewriting) flush() error {
	r.home.quota.evictKeys(len(r.buf))
	f, err := r.acquire()
	if err != nil {
		return err
	}
	defer r.file.Release()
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

// finish completes and syncs the file. old is the segments that it replaces.
func (r *rewriting) finish(ctx context.Context, old []*segment) error {
	last := old[len(old)-1]
	sum, err := last.describe(ctx)
	if err != nil {
		return err
	}
	if reach := max(sum.End.Offset-1, last.base); r.end.Offset <= reach {
		if err := r.add(record.Empty(reach, r.end.Position == 0), record.Tally{}); err != nil {
			return err
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	r.end.Offset = last.limit().Offset
	// A file's time says when its last record arrived, which retention goes by. After a step of the
	// clock, that need not be the largest of the times.
	r.modified = last.modTime()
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

// swapIn puts a finished segment in the place of old, unless retention has removed those.
func (u *upkeep) swapIn(r *rewriting, old []*segment) error {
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
	u.segments.announceEra()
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

// finishSwaps completes the swaps that a crash cut short after their commit, and returns
// the segments as they are then. A read-only store changes the list, but no file.
func (p *Partition) finishSwaps(ctx context.Context, segments []*segment, entries []fs.DirEntry) ([]*segment, error) {
	// A broker commits several segments together. From the first that is still .cleaned, none counts.
	uncommitted := int64(math.MaxInt64)
	for _, e := range entries {
		if base, suffix, ok := datadir.ParseSegmentName(e.Name()); ok && strings.HasSuffix(suffix, datadir.CleanedSuffix) {
			uncommitted = min(uncommitted, base)
		}
	}
	for _, e := range entries {
		base, suffix, ok := datadir.ParseSegmentName(e.Name())
		if !ok || suffix != datadir.LogSuffix+datadir.SwapSuffix || base >= uncommitted {
			continue
		}
		seg, err := p.indexSwapFile(ctx, base, e.Name())
		if err != nil {
			return nil, err
		}
		from, _ := slices.BinarySearchFunc(segments, seg, byBase)
		to := from
		for to < len(segments) && segments[to].base < max(seg.sum.End.Offset, base+1) {
			to++
		}
		if !p.readOnly {
			p.segments.noteRewritten(seg)
			if err := p.upkeep.swap(seg, func() error { return p.removeReplaced(seg, segments[from:], to-from) }); err != nil {
				seg.release()
				return nil, err
			}
		}
		segments = slices.Replace(segments, from, to, seg)
	}
	return segments, nil
}

func (p *Partition) indexSwapFile(ctx context.Context, base int64, name string) (*segment, error) {
	seg := newSegment(p.home, base)
	seg.name.Store(&segmentNames{name, p.newAlias()})
	if err := seg.stat(); err != nil {
		return nil, err
	}
	_, err := seg.buildIndexes(ctx, math.MaxInt64, func(*DamageError) bool { return false })
	if err != nil {
		seg.release()
	}
	return seg, err
}

// removeReplaced takes away the first count segments, which a swap replaces. It also removes any
// indexes at the swap's base, since a crash may have left those of a segment whose log is gone.
func (p *Partition) removeReplaced(swap *segment, segments []*segment, count int) (err error) {
	for i, seg := range segments[:count] {
		end := swap.sum.End.Offset
		if i+1 < len(segments) {
			end = segments[i+1].base
		}
		err = errors.Join(err, p.segments.dismiss(seg, end, true))
	}
	return errors.Join(err, newSegment(p.home, swap.base).removeDerived())
}

// removeUncommittedSwaps removes the .swap files that finishSwaps has left. That must be
// on the disk before any .cleaned file goes, or they would pass for committed. So it syncs
// even if it finds none, as an earlier Open may have died between the removal and its sync.
func (p *Partition) removeUncommittedSwaps(entries []fs.DirEntry) error {
	uncommitted := false
	for _, e := range entries {
		_, suffix, ok := datadir.ParseSegmentName(e.Name())
		uncommitted = uncommitted || ok && strings.HasSuffix(suffix, datadir.CleanedSuffix)
		if ok && strings.HasSuffix(suffix, datadir.SwapSuffix) {
			if err := datadir.RemoveIfPresent(p.fs, p.path(e.Name())); err != nil {
				return err
			}
		}
	}
	if !uncommitted {
		return nil
	}
	return p.fs.SyncDir(p.dir)
}

// removeLeftovers removes unfinished and deleted segments' files, and indexes whose log
// is gone. It ignores errors, since a file that stays only wastes room.
func (p *Partition) removeLeftovers(segments []*segment, entries []fs.DirEntry) {
	derived := []string{datadir.SummarySuffix}
	for _, file := range new(summary).derivedFiles() {
		derived = append(derived, file.suffix)
	}
	for _, e := range entries {
		base, suffix, ok := datadir.ParseSegmentName(e.Name())
		orphan := slices.Contains(derived, suffix) && (len(segments) == 0 || segments[covering(segments, base)].base != base)
		if ok && (orphan || strings.HasSuffix(suffix, datadir.CleanedSuffix) || strings.HasSuffix(suffix, datadir.DeletedSuffix) && !p.segments.isRetiredFile(e.Name())) {
			_ = p.fs.Remove(p.path(e.Name()))
		}
	}
}
