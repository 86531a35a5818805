package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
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

// Rewrite replaces old by a segment with the batches that fill gives it, unless fill reports no change.
// On a full disk it uses the reserve, and so may call fill twice.
func (p *Partition) Rewrite(ctx context.Context, old []*segment.Segment, fill func(*segment.Rewriting) (changed bool, _ error)) (changed bool, err error) {
	if err := p.durability.allow(segment.GapsInsideSegments, false); err != nil {
		return false, err
	}
	var out *segment.Rewriting
	err = p.store.Reserve.Spend(func() (err error) {
		if out, err = segment.NewRewriting(p.dir, old[0].Base, p.store.Quota.BeforeRewrite); err != nil {
			return err
		}
		if changed, err = fill(out); changed && err == nil {
			err = out.Finish(ctx, old)
		}
		if err != nil || !changed {
			out.Abandon()
		}
		return err
	})
	if err != nil || !changed {
		return false, err
	}
	defer out.Abandon()
	defer p.store.Quota.AfterRewrite()
	return true, p.upkeep.swapIn(out, old)
}

// swapIn puts a finished segment in the place of old, unless retention has removed those.
func (u *upkeep) swapIn(r *segment.Rewriting, old []*segment.Segment) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if old[0].IsRetired() {
		return segment.ErrGone
	}
	// The whole log is synced first. Otherwise a power cut could lose the records that
	// displaced the dropped ones, or recovery could take the new segment for unsynced.
	if err := u.durability.change(func(*state) {}); err != nil {
		return err
	}
	u.segments.AnnounceEra()
	seg, err := r.Commit()
	if err != nil {
		return err
	}
	u.takeOut(old, seg, u.segments.Start())
	if err := u.swap(seg, func() error { return u.segments.Retire(old) }); err != nil {
		u.stranded = old
		return u.fail(fmt.Errorf("a compacted segment could not be swapped in: %w", err))
	}
	return nil
}

// swap takes a committed segment through steps 3 and 4.
func (u *upkeep) swap(seg *segment.Segment, removeOld func() error) error {
	if err := u.dir.FS.SyncDir(u.dir.Path); err != nil {
		return err
	}
	if err := removeOld(); err != nil {
		return err
	}
	if err := u.dir.FS.SyncDir(u.dir.Path); err != nil {
		return err
	}
	if err := seg.TakeOrdinaryNames(); err != nil {
		return err
	}
	u.flusher.saveSoon(seg)
	return u.dir.FS.SyncDir(u.dir.Path)
}

// finishSwaps completes the swaps that a crash cut short after their commit, and returns
// the segments as they are then. A read-only store changes the list, but no file.
func (p *Partition) finishSwaps(ctx context.Context, segments []*segment.Segment, entries []fs.DirEntry) ([]*segment.Segment, error) {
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
		seg, err := segment.LoadSwap(ctx, p.dir, base, e.Name())
		if err != nil {
			return nil, err
		}
		from, _ := slices.BinarySearchFunc(segments, seg, segment.ByBase)
		to := from
		for to < len(segments) && segments[to].Base < max(seg.Known().End.Offset, base+1) {
			to++
		}
		if !p.dir.ReadOnly {
			p.segments.NoteRewritten(seg)
			if err := p.upkeep.swap(seg, func() error { return p.removeReplaced(seg, segments[from:], to-from) }); err != nil {
				seg.Release()
				return nil, err
			}
		}
		segments = slices.Replace(segments, from, to, seg)
	}
	return segments, nil
}

// removeReplaced takes away the first count segments, which a swap replaces. It also removes any
// indexes at the swap's base, since a crash may have left those of a segment whose log is gone.
func (p *Partition) removeReplaced(swap *segment.Segment, segments []*segment.Segment, count int) (err error) {
	for i, seg := range segments[:count] {
		end := swap.Known().End.Offset
		if i+1 < len(segments) {
			end = segments[i+1].Base
		}
		err = errors.Join(err, p.segments.Dismiss(seg, end, true))
	}
	return errors.Join(err, segment.RemoveDerivedAt(p.dir, swap.Base))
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
			if err := datadir.RemoveIfPresent(p.dir.FS, p.dir.PathOf(e.Name())); err != nil {
				return err
			}
		}
	}
	if !uncommitted {
		return nil
	}
	return p.dir.FS.SyncDir(p.dir.Path)
}

// removeLeftovers removes unfinished and deleted segments' files, and indexes whose log
// is gone. It ignores errors, since a file that stays only wastes room.
func (p *Partition) removeLeftovers(segments []*segment.Segment, entries []fs.DirEntry) {
	for _, e := range entries {
		base, suffix, ok := datadir.ParseSegmentName(e.Name())
		orphan := segment.IsDerivedSuffix(suffix) && (len(segments) == 0 || segments[segment.Covering(segments, base)].Base != base)
		if ok && (orphan || strings.HasSuffix(suffix, datadir.CleanedSuffix) || strings.HasSuffix(suffix, datadir.DeletedSuffix) && !p.segments.IsRetiredFile(e.Name())) {
			_ = p.dir.FS.Remove(p.dir.PathOf(e.Name()))
		}
	}
}
