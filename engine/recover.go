package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"topicfs/internal/vfs"
)

func (p *Partition) ensureLoaded(ctx context.Context) error {
	if p.loaded.Load() {
		return nil
	}
	if err := p.loading.enter(ctx); err != nil {
		return err
	}
	defer p.loading.leave()
	if p.loaded.Load() {
		return nil
	}
	err := p.load(ctx)
	if err != nil {
		for _, seg := range p.segments() {
			seg.release()
		}
		p.flusher.takeUnsaved()
	}
	p.loaded.Store(err == nil)
	return err
}

// load reads the partition's state and summaries. After a clean stop that is
// all; otherwise it checks the bytes that no summary covers.
func (p *Partition) load(ctx context.Context) error {
	var saved state
	err := readEnvelope(p.store.fs, p.path(stateFile), &saved)
	if err != nil && !isLost(err) {
		return err
	}
	known := err == nil
	if name := filepath.Base(p.dir); !known && !p.fresh {
		saved = state{Start: p.store.starts()[name]}
		if p.store.foreign || p.store.readOnly {
			p.brokerSynced = p.store.recoveryPoints()[name]
		}
	}
	p.sparse.Store(saved.Sparse || !known)
	p.abutting.Store(saved.Abutting || !p.sparse.Load())
	segments, err := p.findSegments(ctx)
	if err != nil {
		return err
	}
	segments = p.finishDeletion(segments, saved, known)
	p.lastStamp.Store(saved.LastStamp)
	if len(segments) == 0 {
		seg, err := p.createSegment(max(saved.Synced, saved.Start))
		if err != nil {
			return err
		}
		segments = append(segments, seg)
		p.sparse.Store(false)
		p.abutting.Store(true)
	}
	p.list.Store(&segmentList{segments: segments})
	if err := p.recover(ctx, saved.Synced, known); err != nil {
		return err
	}

	end := p.active().end.Offset
	if saved.Synced > end {
		p.report(loss{fmt.Errorf("offsets %d to %d were synced, but are no longer in %s; the partition now ends at %d", end, saved.Synced-1, p.dir, end), true})
	}
	p.logEnd.Store(end)
	p.start.Store(min(max(saved.Start, segments[0].base), end))
	p.state = saved
	p.state.Synced, p.state.Start, p.state.Sparse = min(saved.Synced, end), min(saved.Start, end), p.sparse.Load()
	p.state.Compacted = min(saved.Compacted, end)
	p.compacted.Store(p.state.Compacted)
	p.syncedEnd.Store(p.state.Synced)
	if err := errors.Join(p.loadCursors(), p.findOpenTransactions(ctx)); err != nil || p.store.readOnly {
		return err
	}
	for _, seg := range p.segments() {
		if seg.prepared.Load() { // it was surveyed just now
			if err := seg.measureEagerFormats(ctx); err != nil {
				return err
			}
		}
	}
	if known && p.state == saved {
		p.settingsChanged()
		return nil
	}
	if err := p.removeSnapshotsAfter(end); err != nil {
		return err
	}
	return p.establishState()
}

// establishState puts a true state on the disk before the first append, since
// without one a crash could not be told from damage.
func (p *Partition) establishState() error {
	if err := p.syncSegments(); err != nil {
		return err
	}
	return p.store.replace(p.dir, stateFile, envelope(p.state, stateSize))
}

// findSegments lists the segments, and finishes what a cleaner left undone.
func (p *Partition) findSegments(ctx context.Context) ([]*segment, error) {
	entries, err := p.store.fs.ReadDir(p.dir)
	if err != nil {
		return nil, err
	}
	var segments []*segment
	for _, e := range entries {
		base, suffix, ok := parseSegmentName(e.Name())
		if !ok || suffix != logSuffix {
			continue
		}
		seg := p.newSegment(base)
		if err := errors.Join(seg.stat(), seg.loadSummary()); err != nil {
			return nil, err
		}
		segments = append(segments, seg)
	}
	slices.SortFunc(segments, byBase)
	if segments, err = p.finishSwaps(ctx, segments, entries); err != nil {
		return nil, err
	}
	if p.store.readOnly {
		return segments, nil
	}
	if err := p.removeUncommittedSwaps(entries); err != nil {
		for _, seg := range segments {
			seg.release()
		}
		return nil, err
	}
	p.removeLeftovers(segments, entries)
	return segments, nil
}

// finishDeletion removes the segments below the start, and returns the others.
func (p *Partition) finishDeletion(segments []*segment, saved state, known bool) []*segment {
	deleted := holding(segments, saved.Start)
	if deleted == 0 || p.store.readOnly {
		return segments[deleted:]
	}
	var err error
	if known { // its writer may have died before the sync
		err = p.writeState(saved, true)
	}
	for _, seg := range segments[:deleted] {
		if seg.release(); err == nil {
			err = errors.Join(seg.removeFiles(snapshotSuffix, txnIndexSuffix), seg.free())
		}
	}
	if err != nil {
		p.report(fmt.Errorf("a deleted segment stays on the disk: %w", err))
	}
	return segments[deleted:]
}

// recover finds the true end of the log. Past the recovery point a crash can
// have lost any block and any file, so the log ends at the first thing missing.
func (p *Partition) recover(ctx context.Context, synced int64, known bool) error {
	segments := p.segments()
	for i, seg := range segments {
		last, ceiling := i == len(segments)-1, int64(math.MaxInt64)
		if !last {
			ceiling = segments[i+1].base
		}
		if !last && (!known || ceiling <= synced) {
			// A file shorter than its summary has lost bytes, which must read as damage.
			seg.end = place{max(seg.end.Position, seg.sum.End.Position), ceiling}
			if seg.sum.End.Offset > ceiling {
				seg.sum = emptySummary(seg.base)
			} else {
				seg.noteMissingTail()
			}
			continue
		}
		torn, err := seg.recover(ctx, min(synced, ceiling), ceiling, known)
		if err != nil {
			return err
		}
		if torn != nil || !last && seg.end.Offset != ceiling {
			if err := p.cutAfter(i, torn); err != nil {
				return err
			}
			break
		}
	}
	return nil
}

// recover surveys a segment that may have been unsynced, and returns its torn tail, if any.
func (s *segment) recover(ctx context.Context, synced, ceiling int64, known bool) (*damage, error) {
	size := s.end.Position
	if s.sum.End.Position > size {
		s.sum = emptySummary(s.base)
	}
	covered := s.sum.End
	if covered.Position == size && s.indexesLookWhole() {
		s.end = covered
		return nil, nil
	}
	s.end.Offset = max(synced, covered.Offset, min(s.p.brokerSynced, ceiling))
	s.dropCleanPages(covered.Position)
	torn, err := s.survey(ctx, ceiling, func(d *damage) bool {
		switch atEnd := d.to.Position == size && ceiling == math.MaxInt64; {
		case d.from.Position < covered.Position:
			return false
		case !known:
			return atEnd && (d.incomplete || d.from.Offset >= s.p.brokerSynced)
		case d.from.Offset < synced:
			return atEnd && d.incomplete
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if torn != nil && !known {
		sc := scanner{seg: s, limit: torn.to}
		zerosEnd, err := sc.skipZeros(torn.from.Position)
		if sc.release(); err != nil {
			return nil, err
		}
		torn.padding = zerosEnd == size
	}
	s.end = s.sum.End
	s.prepared.Store(true)
	// Unsynced records may bear later times than the state does. Those far past
	// the file's own time came from their writer, and count only up to it.
	s.p.lastStamp.Store(max(s.p.lastStamp.Load(), min(s.sum.MaxTime, s.modified.Add(time.Second).UnixMilli())))
	return torn, nil
}

// dropCleanPages has recovery read what the disk holds. After a failed fsync the
// page cache keeps, as clean, bytes that were never written.
func (s *segment) dropCleanPages(from int64) {
	if s.p.store.readOnly || s.p.store.foreign {
		return
	}
	if f, err := s.acquire(); err == nil {
		vfs.DropCleanPages(f, from)
		s.file.Release()
	}
}

// indexesLookWhole is the check that a clean stop passes without reading a file.
func (s *segment) indexesLookWhole() bool {
	for _, file := range s.sum.derivedFiles() {
		var size int64
		if info, err := s.p.store.fs.Stat(s.path(file.suffix)); err == nil {
			size = info.Size()
		}
		if size != int64(file.extent.Entries*file.layout.Width()) {
			return false
		}
	}
	return true
}

// cutAfter makes segment i the last and cuts off its torn tail. The later ones go
// first, so that a crash meanwhile leaves the reason to remove them in place.
func (p *Partition) cutAfter(i int, torn *damage) error {
	segments := p.segments()
	last, later := segments[i], segments[i+1:]
	p.list.Store(&segmentList{segments: slices.Clip(segments[:i+1])})
	if p.store.readOnly {
		p.reportUncut(last, torn)
		return nil
	}
	for _, seg := range slices.Backward(later) {
		if err := seg.setAside(); err != nil {
			return err
		}
	}
	if len(later) > 0 {
		if err := p.store.fs.SyncDir(p.dir); err != nil {
			return err
		}
		p.report(fmt.Errorf("unsynced records from offset %d on were lost in a crash; %d later segments are kept as *%s in %s", last.end.Offset, len(later), tornSuffix, p.dir))
	}
	if torn == nil {
		return nil
	}
	f, err := last.acquire()
	if err != nil {
		return err
	}
	defer last.file.Release()
	if torn.padding {
		return errors.Join(f.Truncate(torn.from.Position), f.Sync())
	}
	kept := last.path(fmt.Sprintf(".%d%s", torn.from.Position, tornSuffix))
	outcome := "its bytes are kept in " + kept
	if err := copyToFile(p.store.fs, kept, io.NewSectionReader(f, torn.from.Position, math.MaxInt64/2)); err != nil {
		outcome = fmt.Sprintf("its bytes could not be kept (%v)", err)
	}
	if err := f.Truncate(torn.from.Position); err != nil {
		return err
	}
	p.report(fmt.Errorf("cut a torn tail off %s at offset %d, because %w; %s", last.logPath(), torn.from.Offset, torn.cause, outcome))
	return f.Sync()
}

// loss is the report of bytes that are no longer part of the log. It is certain
// unless they may just be a write in progress.
type loss struct {
	error
	certain bool
}

func (p *Partition) reportUncut(last *segment, torn *damage) {
	if torn == nil {
		p.report(loss{fmt.Errorf("unsynced records from offset %d on were lost in a crash, so the segments after %s are left out", last.end.Offset, last.logPath()), true})
		return
	}
	if torn.padding {
		return
	}
	info, err := p.store.fs.Stat(last.logPath())
	growing := err == nil && info.Size() > torn.to.Position && torn.incomplete
	p.report(loss{fmt.Errorf("%s has a torn tail from byte %d, offset %d, which is left out: %w", last.logPath(), torn.from.Position, torn.from.Offset, torn.cause), !growing})
}

func (s *segment) setAside() error {
	if err := s.removeDerived(); err != nil {
		return err
	}
	if s.end.Position == 0 {
		return s.p.store.fs.Remove(s.logPath())
	}
	return s.p.store.fs.Rename(s.logPath(), s.path(".0"+tornSuffix))
}

// copyToFile makes a synced file of all that r gives, or no file.
func copyToFile(fsys vfs.FS, path string, r io.Reader) error {
	f, err := fsys.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.NewOffsetWriter(f, 0), r); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, fsys.Remove(path))
	}
	return nil
}
