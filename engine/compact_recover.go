package engine

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"

	"topicfs/internal/datadir"
)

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
			if err := p.upkeep.swap(seg, func() error { return p.removeReplaced(base, segments[from:to]) }); err != nil {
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

// removeReplaced removes the segments that a swap replaces. It also removes any indexes
// at base, since a crash may have left those of a segment whose log is gone.
func (p *Partition) removeReplaced(base int64, old []*segment) error {
	err := newSegment(p.home, base).removeDerived()
	for _, seg := range old {
		err = errors.Join(err, seg.removeFiles(datadir.ProducerStateSuffix, datadir.TxnIndexSuffix), seg.free())
	}
	return err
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
		if ok && (orphan || strings.HasSuffix(suffix, datadir.CleanedSuffix) || strings.HasSuffix(suffix, datadir.DeletedSuffix)) {
			_ = p.fs.Remove(p.path(e.Name()))
		}
	}
}
