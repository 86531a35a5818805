package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
)

// Rewrite replaces the old segments by one that has the batches which fill adds, unless fill reports no change.
// On a full disk it tries again with the store's reserved space, so it may call fill twice.
//
// The new segment is swapped in by four steps, with Kafka's file names. The directory is synced after each
// step but the first.
//
//  1. Write and sync BASE.log.cleaned. After a crash, loading removes such a file.
//  2. Rename it to BASE.log.swap. This commits: after a crash, loading finishes the swap.
//  3. Take the old segments away.
//  4. Rename it to BASE.log.
//
// The new segment's last batch, which has no records if need be, ends at an offset within the last old
// segment. So after a crash, the file itself says which segments it replaces.
func (p *Partition) Rewrite(ctx context.Context, old []*segment.Segment, fill func(*segment.Rewriting) (changed bool, _ error)) (changed bool, err error) {
	if err := p.durability.allow(features{gaps: segment.GapsInsideSegments}); err != nil {
		return false, err
	}
	var out *segment.Rewriting
	err = p.store.Reserve.Spend(func() (err error) {
		out, err = segment.NewRewriting(p.dir, old[0].Base, p.store.Quota.BeforeRewrite)
		if err != nil {
			return err
		}
		changed, err = fill(out)
		if err == nil && changed {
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
	defer out.Abandon() // This does nothing once the swap is committed.
	defer p.store.Quota.AfterRewrite()
	return true, p.upkeep.swapIn(out, old)
}

// swapIn puts a rewritten segment in the place of the old ones, unless retention has removed those meanwhile.
func (u *upkeep) swapIn(r *segment.Rewriting, old []*segment.Segment) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if old[0].IsRetired() {
		return segment.ErrGone
	}
	// The whole log is synced first. Otherwise a power cut could lose the newer values for which compaction
	// has dropped older ones, or recovery could take the new segment for an unsynced one.
	if err := u.durability.checkpoint(); err != nil {
		return err
	}
	u.segments.AnnounceEra()
	seg, err := r.Commit()
	if err != nil {
		return err
	}
	u.counts.compacted.Add(max(0, sizeOf(old)-seg.Limit().Position))
	u.replace(old, seg, causeOfSwap(r.IsPacking()), u.segments.Start())
	if err := u.swap(seg, func() error { return u.segments.Retire(old) }); err != nil {
		u.leftByFailedSwap = old
		return u.fail(fmt.Errorf("a rewritten segment could not be swapped in: %w", err))
	}
	return nil
}

func causeOfSwap(isPacking bool) segmentset.Cause {
	if isPacking {
		return segmentset.Packed
	}
	return segmentset.Compacted
}

// swap removes the segments that a .swap file replaces, and then renames it to .log. These are steps 3 and 4
// of Partition.Rewrite.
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

// finishSwaps puts each .swap file that a crash has left in the place of the segments that it replaces, and
// returns the new list of segments. A read-only partition changes the list, but no file.
func (p *Partition) finishSwaps(ctx context.Context, segments []*segment.Segment, files []segmentFile) ([]*segment.Segment, error) {
	// Kafka renames a group of .cleaned files to .swap, the last one first. So a .swap file at or after a
	// .cleaned one belongs to a group that was not committed.
	firstCleaned := int64(math.MaxInt64)
	for _, file := range files {
		if strings.HasSuffix(file.suffix, datadir.CleanedSuffix) {
			firstCleaned = min(firstCleaned, file.base)
		}
	}
	for _, file := range files {
		if file.suffix != datadir.LogSuffix+datadir.SwapSuffix || file.base >= firstCleaned {
			continue
		}
		seg, err := segment.LoadSwap(ctx, p.dir, file.base, file.name)
		if err != nil {
			return nil, p.dir.OutdatedIfMissing(err)
		}
		from, _ := slices.BinarySearchFunc(segments, seg, segment.ByBase)
		to := from
		for to < len(segments) && segments[to].Base < max(seg.Known().End.Offset, seg.Base+1) {
			to++
		}
		if !p.dir.ReadOnly {
			if err := p.finishSwap(seg, segments[from:], to-from); err != nil {
				seg.Release()
				return nil, err
			}
		}
		segments = slices.Replace(segments, from, to, seg)
	}
	return segments, nil
}

// finishSwap puts the .swap file swap in the place of the first count segments.
func (p *Partition) finishSwap(swap *segment.Segment, segments []*segment.Segment, count int) error {
	isPacked, err := swap.IsPackedCopy()
	if err != nil {
		return err
	}
	cause := causeOfSwap(isPacked)
	p.segments.NoteRewritten(swap, cause)
	return p.upkeep.swap(swap, func() error { return p.removeReplaced(swap, segments, count, cause) })
}

// removeReplaced removes the first count segments, which the .swap file swap replaces. It also removes any
// indexes at swap's base offset, since a crash may have left those of a segment whose log is gone.
func (p *Partition) removeReplaced(swap *segment.Segment, segments []*segment.Segment, count int, cause segmentset.Cause) (err error) {
	for i, seg := range segments[:count] {
		end := swap.Known().End.Offset
		if i+1 < len(segments) {
			end = segments[i+1].Base
		}
		err = errors.Join(err, p.segments.Dismiss(seg, end, cause))
	}
	return errors.Join(err, segment.RemoveDerivedAt(p.dir, swap.Base))
}

// removeUncommittedSwaps removes the .swap files that finishSwaps has passed over. Only a .cleaned file marks
// them as uncommitted, so their removal must be on the disk before that file goes. It syncs even if it finds
// none, as an earlier load may have died between the removal and its sync.
func (p *Partition) removeUncommittedSwaps(files []segmentFile) error {
	hasCleaned := false
	for _, file := range files {
		hasCleaned = hasCleaned || strings.HasSuffix(file.suffix, datadir.CleanedSuffix)
		if strings.HasSuffix(file.suffix, datadir.SwapSuffix) {
			if err := datadir.RemoveIfPresent(p.dir.FS, p.dir.PathOf(file.name)); err != nil {
				return err
			}
		}
	}
	if !hasCleaned {
		return nil
	}
	return p.dir.FS.SyncDir(p.dir.Path)
}
