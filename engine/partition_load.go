package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// Create makes the partition's directory, with an empty log. If that fails, it leaves none.
func (p *Partition) Create() error {
	p.isNew = true
	if err := p.disk.Mkdir(p.dir); err != nil {
		return err
	}
	err := errors.Join(p.ensureLoaded(context.Background()), p.disk.SyncDir(p.dataDir))
	if err != nil {
		p.release()
		return errors.Join(err, vfs.RemoveAll(p.disk, p.dir))
	}
	return nil
}

// IsLoaded reports whether the partition can be used.
func (p *Partition) IsLoaded() bool { return p.loaded.Load() }

// ensureLoaded makes the partition usable, and recovers it if it was not closed. After an error it can be tried again.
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
		p.restoreFailure()
		p.segments.finishLoading()
	} else {
		p.segments.Release()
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

	end := p.segments.active().limit().Offset
	if saved.Synced > end {
		p.reportLoss("offsets %d to %d were synced, but are no longer in %s; the partition now ends at %d", end, saved.Synced-1, p.dir, end)
	}
	p.segments.SetLogEnd(end)
	p.segments.SetStart(min(max(saved.Start, p.segments.all()[0].base), end))
	found := saved
	found.Synced, found.Start, found.Compacted = min(saved.Synced, end), min(saved.Start, end), min(saved.Compacted, end)
	found.allow(p.Gaps(), p.hasTransactions.Load())
	if p.arrived, err = p.findArrival(saved.Arrival); err != nil {
		return err
	}
	found.Arrival = p.arrived
	p.durability.restore(found)
	if err := errors.Join(p.cursors.load(end), p.producers.load(ctx)); err != nil || p.readOnly {
		return err
	}
	if p.appender.leaderEpoch, err = datadir.ReadLastEpoch(p.fs, p.path(datadir.EpochCheckpoint)); err != nil {
		p.report(fmt.Errorf("appends get leader epoch 0: %w", err))
	}
	for _, seg := range p.segments.all() {
		if seg.WasScanned() {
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
	if !r.hasState { // Nothing is known, so anything may be there.
		saved.allow(GapsAnywhere, true)
	}
	p.SetGaps(saved.gaps())
	p.hasTransactions.Store(saved.hasTransactions())
	p.segments.loadEras()
	segments, err := p.findSegments(ctx)
	if err != nil {
		return err
	}
	segments = p.finishDeletion(segments, saved, r.hasState)
	p.lastStamp.Store(saved.LastStamp)
	if len(segments) == 0 {
		seg, err := createSegment(p.home, max(saved.Synced, saved.Start))
		if err != nil {
			return err
		}
		segments = append(segments, seg)
		p.SetGaps(NoGaps)
		p.hasTransactions.Store(false)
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
		seg, err := loadSegment(p.home, base)
		if err != nil {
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

// maxReloads bounds how often a partition is loaded again because it changed meanwhile.
const maxReloads = 50

// checkListing lists the directory again. A listing made during a swap can lack a segment, whose records
// would pass for compacted. Segments after the last may have come since.
func (p *Partition) checkListing(before []fs.DirEntry, segments []*segment) error {
	last := int64(record.NoEnd)
	if len(segments) > 0 {
		last = segments[len(segments)-1].base
	}
	logs := func(entries []fs.DirEntry) (names []string) {
		for _, e := range entries {
			if base, suffix, ok := datadir.ParseSegmentName(e.Name()); ok && base <= last && strings.TrimSuffix(suffix, datadir.SwapSuffix) == datadir.LogSuffix {
				names = append(names, e.Name())
			}
		}
		return names
	}
	now, err := p.fs.ReadDir(p.dir)
	if err == nil && !slices.Equal(logs(before), logs(now)) {
		return p.markOutdated()
	}
	return err
}
