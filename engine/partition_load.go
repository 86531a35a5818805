package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"topicfs/internal/data/datadir"
)

func (p *Partition) ensureLoaded(ctx context.Context) error {
	if p.loaded.Load() {
		return nil
	}
	if err := p.loading.acquire(ctx); err != nil {
		return err
	}
	defer p.loading.unlock()
	if p.loaded.Load() {
		return nil
	}
	if p.closed.Load() {
		return ErrClosed
	}
	err := p.load(ctx)
	if err == nil {
		p.segments.finishLoading()
	} else {
		for _, seg := range slices.Concat(p.segments.all(), p.segments.allRetired()) {
			seg.release()
		}
		p.flusher.takeUnsaved()
	}
	p.loaded.Store(err == nil)
	return err
}

// awaitLoad waits for a load that is under way, and reports whether the partition is loaded.
func (p *Partition) awaitLoad() bool {
	p.loading.lock()
	defer p.loading.unlock()
	return p.loaded.Load()
}

// load reads the partition's state and summaries. After a clean stop that is all;
// otherwise it checks the bytes that no summary covers. Nothing else uses the
// partition meanwhile, so it and what it calls may set up the parts without their locks.
func (p *Partition) load(ctx context.Context) error {
	var saved state
	err := datadir.ReadEnvelope(p.fs, p.path(datadir.StateFile), &saved)
	if err != nil && !datadir.IsLost(err) {
		return err
	}
	r := recovery{hasState: err == nil && !p.fromBroker}
	if name := filepath.Base(p.dir); !r.hasState && !p.isNew {
		saved = state{Start: p.checkpointedStarts()[name]}
		if p.fromBroker || p.readOnly {
			r.brokerSynced = p.recoveryPoints()[name]
		}
	}
	r.synced = saved.Synced
	if err := p.loadSegments(ctx, saved, r); err != nil {
		return err
	}

	end := p.segments.active().end.Offset
	if saved.Synced > end {
		p.report(lossReport{fmt.Errorf("offsets %d to %d were synced, but are no longer in %s; the partition now ends at %d", end, saved.Synced-1, p.dir, end), true})
	}
	p.bounds.logEnd.Store(end)
	p.bounds.start.Store(min(max(saved.Start, p.segments.all()[0].base), end))
	found := saved
	found.Synced, found.Start, found.Compacted, found.Sparse = min(saved.Synced, end), min(saved.Start, end), min(saved.Compacted, end), p.sparse.Load()
	if p.arrived, err = p.findArrival(saved.Arrival); err != nil {
		return err
	}
	found.Arrival = p.arrived
	p.durability.restore(found)
	if err := errors.Join(p.cursors.load(end), p.appender.findOpenTransactions(ctx)); err != nil || p.readOnly {
		return err
	}
	if p.appender.leaderEpoch, err = datadir.ReadLastEpoch(p.fs, p.path(datadir.EpochCheckpoint)); err != nil {
		p.report(fmt.Errorf("appends get leader epoch 0: %w", err))
	}
	for _, seg := range p.segments.all() {
		if seg.prepared.Load() { // recovery has just indexed it
			if err := seg.resumeUpkeep(ctx, p.End()); err != nil {
				return err
			}
		}
	}
	if r.hasState && found == saved {
		p.settingsChanged()
		return nil
	}
	if err := datadir.RemoveProducerStatesAfter(p.fs, p.dir, end); err != nil {
		return err
	}
	return p.durability.replaceState()
}

// loadSegments fills the segment set, with one empty segment if there is none.
func (p *Partition) loadSegments(ctx context.Context, saved state, r recovery) error {
	p.sparse.Store(saved.Sparse || !r.hasState)
	p.abutting.Store(saved.Abutting || !p.sparse.Load())
	p.segments.loadEras()
	segments, err := p.findSegments(ctx)
	if err != nil {
		return err
	}
	segments = p.finishDeletion(segments, saved, r.hasState)
	p.bounds.lastStamp.Store(saved.LastStamp)
	if len(segments) == 0 {
		seg, err := createSegment(p.home, max(saved.Synced, saved.Start))
		if err != nil {
			return err
		}
		segments = append(segments, seg)
		p.sparse.Store(false)
		p.abutting.Store(true)
	}
	p.segments.restore(segments)
	return p.recover(ctx, r)
}

// findSegments lists the segments, and finishes any swap or clean-up that a crash cut short.
func (p *Partition) findSegments(ctx context.Context) ([]*segment, error) {
	entries, err := p.fs.ReadDir(p.dir)
	if err != nil {
		return nil, err
	}
	var segments []*segment
	for _, e := range entries {
		base, suffix, ok := datadir.ParseSegmentName(e.Name())
		if !ok || suffix != datadir.LogSuffix {
			continue
		}
		seg := newSegment(p.home, base)
		if err := errors.Join(seg.stat(), seg.loadSummary()); err != nil {
			return nil, err
		}
		segments = append(segments, seg)
	}
	slices.SortFunc(segments, byBase)
	if p.readOnly {
		if err := p.checkListing(entries, segments); err != nil {
			return nil, err
		}
	}
	if segments, err = p.finishSwaps(ctx, segments, entries); err != nil {
		return nil, err
	}
	if p.readOnly {
		return segments, nil
	}
	if err := errors.Join(p.removeUncommittedSwaps(entries), p.syncSetAside(entries)); err != nil {
		for _, seg := range segments {
			seg.release()
		}
		return nil, err
	}
	p.removeLeftovers(segments, entries)
	return segments, nil
}

// finishDeletion removes the segments below the start, and returns the others.
func (p *Partition) finishDeletion(segments []*segment, saved state, hasState bool) []*segment {
	deleted := covering(segments, saved.Start)
	if deleted == 0 || p.readOnly {
		return segments[deleted:]
	}
	var err error
	if hasState { // the start must be on the disk before its segments go
		err = p.durability.resyncState(saved)
	}
	for i, seg := range segments[:deleted] {
		if seg.release(); err == nil {
			err = p.segments.dismiss(seg, segments[i+1].base, false)
		}
	}
	if err != nil {
		p.report(fmt.Errorf("a deleted segment stays on the disk: %w", err))
	}
	return segments[deleted:]
}
