package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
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
	if p.store.closed.Load() {
		return errClosed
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
	err := readEnvelope(p.fs, p.path(stateFile), &saved)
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
	entries, err := p.fs.ReadDir(p.dir)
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
