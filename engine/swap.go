package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"

	"topicfs/internal/record"
)

// The swap, in Kafka's names. The directory is synced after each step but the first.
//
//  1. Write and sync BASE.log.cleaned. A start removes such a file.
//  2. Rename it to BASE.log.swap. This commits: a start finishes the swap.
//  3. Take the old segments away.
//  4. Rename it to BASE.log.
//
// The new segment's last batch reaches into the last old one, with no records if
// need be, so the file itself says which segments it replaces.
const (
	cleanedSuffix = ".cleaned"
	swapSuffix    = ".swap"
	deletedSuffix = ".deleted"

	rewriteBuffer = 1 << 20
)

// rewriting is a new segment that is not in the partition yet.
type rewriting struct {
	*segment
	buf       []byte
	committed bool
	// unmeasured is set once it takes a batch that readers may not be shown.
	unmeasured bool
}

func (p *Partition) newRewriting(base int64) (*rewriting, error) {
	if err := p.makeSparse(); err != nil {
		return nil, err
	}
	seg := p.newSegment(base)
	seg.name.Store(&segmentNames{segmentName(base) + logSuffix + cleanedSuffix, p.aliases.Add(1)})
	if err := removeIfPresent(p.fs, seg.logPath()); err != nil {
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
	r.index(b, r.p.settings().IndexIntervalBytes)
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
	if err := r.p.store.reserve.require(); err != nil {
		return err
	}
	_, err = f.WriteAt(r.buf, r.end.Position-int64(len(r.buf)))
	r.buf = r.buf[:0]
	r.spillIndexes()
	return err
}

func (r *rewriting) abandon() {
	if !r.committed {
		_ = r.free() // a start removes what is left
	}
}

// finish completes the file, as the replacement of segments that end with last.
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
	// Records with no timestamps are as old as their file.
	r.end.Offset, r.modified = last.limit().Offset, last.modTime()
	if err := r.p.fs.Chtimes(r.logPath(), r.modified); err != nil {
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

func (r *rewriting) commit(ctx context.Context, old []*segment) error {
	p := r.p
	if err := r.finish(ctx, old[len(old)-1]); err != nil {
		return err
	}
	p.saving.Lock()
	defer p.saving.Unlock()
	if old[0].retired.Load() {
		return errRemoved
	}
	// A recovery must not take the new segment for unsynced, nor find it ahead of
	// the records that displaced what it lacks.
	if err := p.changeState(func(*state) {}); err != nil {
		return err
	}
	final := segmentName(r.base) + logSuffix
	if err := r.rename(final+swapSuffix, r.name.Load().alias); err != nil {
		return err
	}
	r.committed = true
	p.replaceSegments(old, r.segment, p.Start())
	if err := p.swap(r.segment, func() error { return p.retire(old) }); err != nil {
		p.stranded = old
		return p.fail(fmt.Errorf("a compacted segment could not be swapped in: %w", err))
	}
	return nil
}

// swap takes a committed segment through the last steps.
func (p *Partition) swap(seg *segment, removeOld func() error) error {
	fsys := p.fs
	if err := fsys.SyncDir(p.dir); err != nil {
		return err
	}
	if err := removeOld(); err != nil {
		return err
	}
	if err := fsys.SyncDir(p.dir); err != nil {
		return err
	}
	if err := seg.rename(segmentName(seg.base)+logSuffix, 0); err != nil {
		return err
	}
	p.saveSoon(seg)
	return fsys.SyncDir(p.dir)
}

// finishSwaps completes the swaps that a crash cut short after their commit. A
// read-only store only acts as if it had.
func (p *Partition) finishSwaps(ctx context.Context, segments []*segment, entries []fs.DirEntry) ([]*segment, error) {
	uncommitted := int64(math.MaxInt64) // a broker can be writing several at once
	for _, e := range entries {
		if base, suffix, ok := parseSegmentName(e.Name()); ok && strings.HasSuffix(suffix, cleanedSuffix) {
			uncommitted = min(uncommitted, base)
		}
	}
	for _, e := range entries {
		base, suffix, ok := parseSegmentName(e.Name())
		if !ok || suffix != logSuffix+swapSuffix || base >= uncommitted {
			continue
		}
		seg, err := p.surveySwap(ctx, base, e.Name())
		if err != nil {
			return nil, err
		}
		from, _ := slices.BinarySearchFunc(segments, seg, byBase)
		to := from
		for to < len(segments) && segments[to].base < max(seg.sum.End.Offset, base+1) {
			to++
		}
		if !p.store.readOnly {
			if err := p.swap(seg, func() error { return p.removeReplaced(base, segments[from:to]) }); err != nil {
				seg.release()
				return nil, err
			}
		}
		segments = slices.Replace(segments, from, to, seg)
	}
	return segments, nil
}

func (p *Partition) surveySwap(ctx context.Context, base int64, name string) (*segment, error) {
	seg := p.newSegment(base)
	seg.name.Store(&segmentNames{name, p.aliases.Add(1)})
	if err := seg.stat(); err != nil {
		return nil, err
	}
	_, err := seg.survey(ctx, math.MaxInt64, func(*damage) bool { return false })
	if err != nil {
		seg.release()
	}
	return seg, err
}

// removeReplaced also clears the way for base's indexes, which may have outlived their log.
func (p *Partition) removeReplaced(base int64, old []*segment) error {
	err := p.newSegment(base).removeDerived()
	for _, seg := range old {
		err = errors.Join(err, seg.removeFiles(snapshotSuffix, txnIndexSuffix), seg.free())
	}
	return err
}

// removeUncommittedSwaps comes before removeLeftovers: without its .cleaned, a
// broker's uncommitted swap would pass for committed. A start that was cut short
// may have removed one without syncing.
func (p *Partition) removeUncommittedSwaps(entries []fs.DirEntry) error {
	uncommitted := false
	for _, e := range entries {
		_, suffix, ok := parseSegmentName(e.Name())
		uncommitted = uncommitted || ok && strings.HasSuffix(suffix, cleanedSuffix)
		if ok && strings.HasSuffix(suffix, swapSuffix) {
			if err := removeIfPresent(p.fs, p.path(e.Name())); err != nil {
				return err
			}
		}
	}
	if !uncommitted {
		return nil
	}
	return p.fs.SyncDir(p.dir)
}

// removeLeftovers removes what a cleaner had no time to: unfinished and deleted
// files, and indexes whose log is gone. None is needed, so errors only waste room.
func (p *Partition) removeLeftovers(segments []*segment, entries []fs.DirEntry) {
	derived := []string{summarySuffix}
	for _, file := range new(summary).derivedFiles() {
		derived = append(derived, file.suffix)
	}
	for _, e := range entries {
		base, suffix, ok := parseSegmentName(e.Name())
		orphan := slices.Contains(derived, suffix) && (len(segments) == 0 || segments[holding(segments, base)].base != base)
		if ok && (orphan || strings.HasSuffix(suffix, cleanedSuffix) || strings.HasSuffix(suffix, deletedSuffix)) {
			_ = p.fs.Remove(p.path(e.Name()))
		}
	}
}
