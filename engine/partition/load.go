package partition

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Create makes the partition's directory, with an empty log, and loads it. If that fails, it leaves no directory.
func (p *Partition) Create() error {
	p.isNew = true
	if err := p.dir.Disk.Mkdir(p.dir.Path); err != nil {
		return err
	}
	err := p.EnsureLoaded(context.Background())
	if err == nil {
		err = p.dir.Disk.SyncDir(p.store.dataDir)
	}
	if err != nil {
		p.release()
		return errors.Join(err, vfs.RemoveAll(p.dir.Disk, p.dir.Path))
	}
	return nil
}

// IsLoaded reports whether Create or EnsureLoaded has succeeded, so that the partition can be used.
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
	if p.store.IsClosed() {
		return ErrClosed
	}
	if err := p.load(ctx); err != nil {
		p.segments.Release()
		p.flusher.takeUnsaved()
		return err
	}
	p.restoreFailure()
	p.segments.FinishLoading()
	p.loaded.Store(true)
	return nil
}

// AwaitLoad waits for a load that is under way, and reports whether the partition is loaded.
func (p *Partition) AwaitLoad() bool {
	p.loading.Lock()
	defer p.loading.Unlock()
	return p.loaded.Load()
}

// load reads the partition's state and its segments' summaries. After a crash it also checks the bytes that
// no summary covers. Nothing else uses the partition meanwhile, so it sets up the parts without their locks.
func (p *Partition) load(ctx context.Context) error {
	saved, known, err := p.readState()
	if err != nil {
		return err
	}
	if err := p.loadSegments(ctx, saved, known); err != nil {
		return err
	}
	end := p.segments.Active().Limit().Offset
	if saved.Synced > end {
		p.dir.Report(fault.Of(ErrRecordsLost, "offsets %d to %d were synced, but are no longer in %s; the partition now ends at %d", end, saved.Synced-1, p.dir.Path, end))
	}
	p.segments.SetLogEnd(end)
	p.segments.SetStart(min(max(saved.Start, p.segments.All()[0].Base), end))
	p.arrival, err = p.findArrival(saved.Arrival)
	if err != nil {
		return err
	}

	found := state{
		Synced: min(saved.Synced, end), Start: min(saved.Start, end), Compacted: min(saved.Compacted, end),
		LastStamp: saved.LastStamp, Arrival: p.arrival, UnsavedEpoch: saved.UnsavedEpoch,
	}
	found.setMayHave(p.durability.mayHave())
	p.durability.restore(found)
	if err := p.cursors.load(end); err != nil {
		return err
	}
	if err := p.producers.load(ctx, found); err != nil {
		return err
	}
	if p.dir.ReadOnly {
		return nil
	}
	if err := p.loadEpochs(ctx, saved); err != nil {
		return err
	}
	stateFileIsRight := known.HasState && found == saved
	if err := p.noteUnsavedEpoch(found, stateFileIsRight); err != nil {
		return err
	}
	if err := p.saveTopicID(); err != nil && p.isNew {
		return err
	} else if err != nil {
		p.dir.Report(fmt.Errorf("the topic's id is not saved, and the next mount will try again: %w", err))
	}
	return p.prepareToWrite(ctx, stateFileIsRight)
}

// saveTopicID puts the topic's id into Kafka's file for it, unless that has it already.
func (p *Partition) saveTopicID() error {
	id, isWanted := p.topic.IDToSave()
	if !isWanted {
		return nil
	}
	saved, _, err := datadir.ReadTopicID(p.dir.FS, p.dir.PathOf(datadir.MetadataFile))
	if err != nil || saved == id {
		return err
	}
	return p.saveForClients(datadir.MetadataFile, datadir.FormatTopicID(id))
}

// readState reads the state file, and says what is known of how much was synced. If the file is lost, or a
// broker has used the directory since, Kafka's checkpoint files take its place.
func (p *Partition) readState() (saved state, known segment.Recovery, err error) {
	err = datadir.ReadEnvelope(p.dir.FS, p.dir.PathOf(datadir.StateFile), &saved)
	if err != nil && !datadir.IsLost(err) {
		return saved, known, err
	}
	if err == nil && !p.dir.FromBroker {
		return saved, segment.Recovery{HasState: true, Synced: saved.Synced}, nil
	}
	saved = state{}
	saved.setMayHave(allFeatures)
	if !p.isNew {
		dirName := filepath.Base(p.dir.Path)
		saved.Start = p.store.CheckpointedStarts()[dirName]
		if p.dir.FromBroker || p.dir.ReadOnly {
			known.BrokerSynced = p.store.recoveryPoints()[dirName]
		}
	}
	return saved, known, nil
}

// prepareToWrite is the last step of loading a writable partition. It replaces the state file, unless that is right.
func (p *Partition) prepareToWrite(ctx context.Context, stateFileIsRight bool) error {
	for _, seg := range p.segments.All() {
		if seg.WasScanned() {
			if err := seg.ResumeUpkeep(ctx, p.End()); err != nil {
				return err
			}
		}
	}
	if stateFileIsRight {
		p.SettingsChanged() // This sets the timer that syncs any records which recovery has found.
		return nil
	}
	if err := datadir.RemoveProducerStatesAfter(p.dir.FS, p.dir.Path, p.LogEnd()); err != nil {
		return err
	}
	return p.durability.replaceState()
}

// loadSegments finds the segments and recovers them. If there is none, it makes an empty one.
func (p *Partition) loadSegments(ctx context.Context, saved state, known segment.Recovery) error {
	p.durability.assume(saved.mayHave())
	p.segments.LoadEras()
	segments, err := p.findSegments(ctx)
	if err != nil {
		return err
	}
	segments = p.finishDeletion(segments, saved, known.HasState)
	p.lastStamp.Store(saved.LastStamp)
	if len(segments) == 0 {
		seg, err := segment.Create(p.dir, max(saved.Synced, saved.Start))
		if err != nil {
			return err
		}
		segments = append(segments, seg)
		p.durability.assume(features{})
	}
	p.segments.Restore(segments)
	return p.recover(ctx, known)
}

// segmentFile is a file in a partition's directory whose name is a base offset and a suffix.
type segmentFile struct {
	name   string
	base   int64
	suffix string
}

func (p *Partition) listSegmentFiles() (files []segmentFile, err error) {
	entries, err := p.dir.FS.ReadDir(p.dir.Path)
	for _, e := range entries {
		if base, suffix, ok := datadir.ParseSegmentName(e.Name()); ok {
			files = append(files, segmentFile{e.Name(), base, suffix})
		}
	}
	return files, err
}

// findSegments returns the directory's segments in order. It finishes any compaction or clean-up that a
// crash cut short.
func (p *Partition) findSegments(ctx context.Context) ([]*segment.Segment, error) {
	files, err := p.listSegmentFiles()
	if err != nil {
		return nil, err
	}
	var segments []*segment.Segment
	for _, file := range files {
		if file.suffix != datadir.LogSuffix {
			continue
		}
		seg, err := segment.Load(p.dir, file.base)
		if err != nil {
			return nil, p.dir.OutdatedIfMissing(err)
		}
		segments = append(segments, seg)
	}
	slices.SortFunc(segments, segment.ByBase)
	if p.dir.ReadOnly {
		if err := p.checkListing(files, segments); err != nil {
			return nil, err
		}
		return p.finishSwaps(ctx, segments, files)
	}

	segments, err = p.finishSwaps(ctx, segments, files)
	if err == nil {
		err = p.removeUncommittedSwaps(files)
	}
	if err == nil {
		err = p.syncSetAside(files)
	}
	if err != nil {
		for _, seg := range segments {
			seg.Release()
		}
		return nil, err
	}
	p.removeLeftovers(segments, files)
	return segments, nil
}

// finishDeletion removes the segments below the saved start, which a crash has left, and returns the others.
func (p *Partition) finishDeletion(segments []*segment.Segment, saved state, hasState bool) []*segment.Segment {
	deleted := segment.Covering(segments, saved.Start)
	if deleted == 0 || p.dir.ReadOnly {
		return segments[deleted:]
	}
	var err error
	if hasState { // The new start must be on the disk before the segments below it go.
		err = p.durability.resyncState(saved)
	}
	for i, seg := range segments[:deleted] {
		seg.Release()
		if err == nil {
			err = p.segments.Dismiss(seg, segments[i+1].Base, segmentset.Deleted)
		}
	}
	if err != nil {
		p.dir.Report(fmt.Errorf("a deleted segment stays on the disk: %w", err))
	}
	return segments[deleted:]
}

// removeLeftovers removes the files of unfinished and deleted segments, and indexes whose log is gone.
func (p *Partition) removeLeftovers(segments []*segment.Segment, files []segmentFile) {
	for _, file := range files {
		hasLog := len(segments) > 0 && segments[segment.Covering(segments, file.base)].Base == file.base
		isOrphan := !hasLog && (segment.IsDerivedSuffix(file.suffix) || file.suffix == datadir.LineageSuffix)
		isDeleted := strings.HasSuffix(file.suffix, datadir.DeletedSuffix) && !p.segments.IsRetiredFile(file.name)
		if isOrphan || isDeleted || strings.HasSuffix(file.suffix, datadir.CleanedSuffix) {
			_ = p.dir.FS.Remove(p.dir.PathOf(file.name)) // A file that stays only wastes room.
		}
	}
}

// MaxReloads bounds how often a read-only partition is loaded again because another process changed
// its files during the load.
const MaxReloads = 50

// checkListing lists a read-only partition's directory again, and fails with datadir.ErrOutdated if its
// logs have changed, other than by new ones at the end. A listing made while another process swaps in a
// compacted segment can miss that segment, and its records would be skipped without an error.
func (p *Partition) checkListing(before []segmentFile, segments []*segment.Segment) error {
	now, err := p.listSegmentFiles()
	if err != nil {
		return err
	}
	logsIn := func(files []segmentFile) []segmentFile {
		return slices.DeleteFunc(slices.Clone(files), func(file segmentFile) bool {
			isLater := len(segments) > 0 && file.base > segments[len(segments)-1].Base
			return isLater || strings.TrimSuffix(file.suffix, datadir.SwapSuffix) != datadir.LogSuffix
		})
	}
	if !slices.Equal(logsIn(before), logsIn(now)) {
		return p.dir.MarkOutdated()
	}
	return nil
}
