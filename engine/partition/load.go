package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// Create makes the partition's directory, with an empty log. If that fails, it leaves none.
func (p *Partition) Create() error {
	p.isNew = true
	if err := p.dir.Disk.Mkdir(p.dir.Path); err != nil {
		return err
	}
	err := errors.Join(p.EnsureLoaded(context.Background()), p.dir.Disk.SyncDir(p.store.dataDir))
	if err != nil {
		p.release()
		return errors.Join(err, vfs.RemoveAll(p.dir.Disk, p.dir.Path))
	}
	return nil
}

// IsLoaded reports whether the partition can be used.
func (p *Partition) IsLoaded() bool { return p.loaded.Load() }

// EnsureLoaded makes the partition usable, and recovers it if it was not closed. After an error it can be tried again.
func (p *Partition) EnsureLoaded(ctx context.Context) error {
	if p.loaded.Load() {
		return nil
	}
	if err := p.loading.Acquire(ctx); err != nil {
		return err
	}
	defer p.loading.Unlock()
	if p.loaded.Load() {
		return nil
	}
	if p.store.closed.Load() {
		return ErrClosed
	}
	err := p.load(ctx)
	if err == nil {
		p.restoreFailure()
		p.segments.FinishLoading()
	} else {
		p.segments.Release()
		p.flusher.takeUnsaved()
	}
	p.loaded.Store(err == nil)
	return err
}

// AwaitLoad waits for a load that is under way, and reports whether the partition is loaded.
func (p *Partition) AwaitLoad() bool {
	p.loading.Lock()
	defer p.loading.Unlock()
	return p.loaded.Load()
}

// load reads the partition's state and summaries. After a clean stop that is all;
// otherwise it checks the bytes that no summary covers. Nothing else uses the
// partition meanwhile, so it and what it calls may set up the parts without their locks.
func (p *Partition) load(ctx context.Context) error {
	var saved state
	err := datadir.ReadEnvelope(p.dir.FS, p.dir.PathOf(datadir.StateFile), &saved)
	if err != nil && !datadir.IsLost(err) {
		return err
	}
	r := segment.Recovery{HasState: err == nil && !p.dir.FromBroker}
	if name := filepath.Base(p.dir.Path); !r.HasState && !p.isNew {
		saved = state{Start: p.store.CheckpointedStarts()[name]}
		if p.dir.FromBroker || p.dir.ReadOnly {
			r.BrokerSynced = p.store.recoveryPoints()[name]
		}
	}
	r.Synced = saved.Synced
	if err := p.loadSegments(ctx, saved, r); err != nil {
		return err
	}

	end := p.segments.Active().Limit().Offset
	if saved.Synced > end {
		p.reportLoss("offsets %d to %d were synced, but are no longer in %s; the partition now ends at %d", end, saved.Synced-1, p.dir.Path, end)
	}
	p.segments.SetLogEnd(end)
	p.segments.SetStart(min(max(saved.Start, p.segments.All()[0].Base), end))
	found := saved
	found.Synced, found.Start, found.Compacted = min(saved.Synced, end), min(saved.Start, end), min(saved.Compacted, end)
	found.allow(p.dir.Gaps(), p.hasTransactions.Load())
	if p.arrived, err = p.findArrival(saved.Arrival); err != nil {
		return err
	}
	found.Arrival = p.arrived
	p.durability.restore(found)
	if err := errors.Join(p.cursors.load(end), p.producers.load(ctx)); err != nil || p.dir.ReadOnly {
		return err
	}
	if p.appender.leaderEpoch, err = datadir.ReadLastEpoch(p.dir.FS, p.dir.PathOf(datadir.EpochCheckpoint)); err != nil {
		p.dir.Report(fmt.Errorf("appends get leader epoch 0: %w", err))
	}
	for _, seg := range p.segments.All() {
		if seg.WasScanned() {
			if err := seg.ResumeUpkeep(ctx, p.End()); err != nil {
				return err
			}
		}
	}
	if r.HasState && found == saved {
		p.SettingsChanged()
		return nil
	}
	if err := datadir.RemoveProducerStatesAfter(p.dir.FS, p.dir.Path, end); err != nil {
		return err
	}
	return p.durability.replaceState()
}

// loadSegments fills the segment set, with one empty segment if there is none.
func (p *Partition) loadSegments(ctx context.Context, saved state, r segment.Recovery) error {
	if !r.HasState { // Nothing is known, so anything may be there.
		saved.allow(segment.GapsAnywhere, true)
	}
	p.dir.SetGaps(saved.gaps())
	p.hasTransactions.Store(saved.hasTransactions())
	p.segments.LoadEras()
	segments, err := p.findSegments(ctx)
	if err != nil {
		return err
	}
	segments = p.finishDeletion(segments, saved, r.HasState)
	p.lastStamp.Store(saved.LastStamp)
	if len(segments) == 0 {
		seg, err := segment.Create(p.dir, max(saved.Synced, saved.Start))
		if err != nil {
			return err
		}
		segments = append(segments, seg)
		p.dir.SetGaps(segment.NoGaps)
		p.hasTransactions.Store(false)
	}
	p.segments.Restore(segments)
	return p.recover(ctx, r)
}

// findSegments lists the segments, and finishes any swap or clean-up that a crash cut short.
func (p *Partition) findSegments(ctx context.Context) ([]*segment.Segment, error) {
	entries, err := p.dir.FS.ReadDir(p.dir.Path)
	if err != nil {
		return nil, err
	}
	var segments []*segment.Segment
	for _, e := range entries {
		base, suffix, ok := datadir.ParseSegmentName(e.Name())
		if !ok || suffix != datadir.LogSuffix {
			continue
		}
		seg, err := segment.Load(p.dir, base)
		if err != nil {
			return nil, err
		}
		segments = append(segments, seg)
	}
	slices.SortFunc(segments, segment.ByBase)
	if p.dir.ReadOnly {
		if err := p.checkListing(entries, segments); err != nil {
			return nil, err
		}
	}
	if segments, err = p.finishSwaps(ctx, segments, entries); err != nil {
		return nil, err
	}
	if p.dir.ReadOnly {
		return segments, nil
	}
	if err := errors.Join(p.removeUncommittedSwaps(entries), p.syncSetAside(entries)); err != nil {
		for _, seg := range segments {
			seg.Release()
		}
		return nil, err
	}
	p.removeLeftovers(segments, entries)
	return segments, nil
}

// finishDeletion removes the segments below the start, and returns the others.
func (p *Partition) finishDeletion(segments []*segment.Segment, saved state, hasState bool) []*segment.Segment {
	deleted := segment.Covering(segments, saved.Start)
	if deleted == 0 || p.dir.ReadOnly {
		return segments[deleted:]
	}
	var err error
	if hasState { // the start must be on the disk before its segments go
		err = p.durability.resyncState(saved)
	}
	for i, seg := range segments[:deleted] {
		if seg.Release(); err == nil {
			err = p.segments.Dismiss(seg, segments[i+1].Base, false)
		}
	}
	if err != nil {
		p.dir.Report(fmt.Errorf("a deleted segment stays on the disk: %w", err))
	}
	return segments[deleted:]
}

// MaxReloads bounds how often a partition is loaded again because it changed meanwhile.
const MaxReloads = 50

// checkListing lists the directory again. A listing made during a swap can lack a segment, whose records
// would pass for compacted. Segments after the last may have come since.
func (p *Partition) checkListing(before []fs.DirEntry, segments []*segment.Segment) error {
	last := int64(record.NoEnd)
	if len(segments) > 0 {
		last = segments[len(segments)-1].Base
	}
	logs := func(entries []fs.DirEntry) (names []string) {
		for _, e := range entries {
			if base, suffix, ok := datadir.ParseSegmentName(e.Name()); ok && base <= last && strings.TrimSuffix(suffix, datadir.SwapSuffix) == datadir.LogSuffix {
				names = append(names, e.Name())
			}
		}
		return names
	}
	now, err := p.dir.FS.ReadDir(p.dir.Path)
	if err == nil && !slices.Equal(logs(before), logs(now)) {
		return p.dir.MarkOutdated()
	}
	return err
}
