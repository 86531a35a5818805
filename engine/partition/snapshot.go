package partition

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// bornOfSnapshot is a creation time that no file has, so a snapshot's first mount knows that it is a copy.
const bornOfSnapshot = -1

// Snapshot is a partition as it was at one moment. The cleaner frees none of its segments until Close.
type Snapshot struct {
	p         *Partition
	hold      segmentset.Hold // keeps the cleaner from freeing the segments until they are copied
	state     state
	cursors   map[string]Cursor
	epochs    []datadir.EpochStart
	segments  []*segment.Segment
	sizes     []int64 // the size of each segment's log
	firstOpen int64   // where the oldest open transaction starts
	// aborts has a marker for each open transaction that the store's coordinator was to end, since the copy has none.
	aborts []byte
}

// Snapshot notes the partition's segments and their sizes, which is all that appends wait for.
func (p *Partition) Snapshot() (*Snapshot, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	s := &Snapshot{p: p, hold: segmentset.Hold{Pinned: true, Verbatim: true}}
	if err := p.appender.whileIdle(s.note); err != nil {
		return nil, err
	}
	return s, nil
}

// Close lets go of the snapshot's segments.
func (s *Snapshot) Close() { s.hold.Close() }

// CopyTo makes dest a durable copy of the partition's directory, as it was at the snapshot's moment.
func (s *Snapshot) CopyTo(ctx context.Context, dest string) error {
	p := s.p
	disk := p.dir.Disk
	if err := disk.Mkdir(dest); err != nil {
		return err
	}
	linked := s.link(dest)
	for i := range s.segments {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.copySegment(i, dest, linked[i]); err != nil {
			return err
		}
	}
	files := map[string][]byte{datadir.StateFile: datadir.Envelope(s.state, stateSize), datadir.CursorsFile: datadir.Envelope(s.cursors, 0)}
	if !slices.Equal(s.epochs, firstEpochs) {
		files[datadir.EpochCheckpoint] = datadir.FormatEpochs(s.epochs)
	}
	if id, isWanted := p.topic.IDToSave(); isWanted {
		files[datadir.MetadataFile] = datadir.FormatTopicID(id)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := vfs.WriteFile(disk, filepath.Join(dest, name), files[name]); err != nil {
			return err
		}
	}
	return disk.SyncDir(dest)
}

// link hard-links all segments but the last into dest, while the cleaner cannot rename them. It reports for which that worked.
func (s *Snapshot) link(dest string) []bool {
	s.p.upkeep.mu.Lock()
	defer s.p.upkeep.mu.Unlock()
	linked := make([]bool, len(s.segments))
	// Only synced segments may be linked. Recovery can truncate any other, and that would change the copy too.
	if s.p.durability.checkpoint() == nil {
		for i, seg := range s.segments[:len(s.segments)-1] {
			linked[i] = seg.LinkLog(dest) == nil
		}
	}
	return linked
}

func (s *Snapshot) note() error {
	p := s.p
	if _, err := s.hold.TakeAll(p.segments); err != nil {
		return err
	}
	s.segments = s.hold.Current()
	for _, seg := range s.segments {
		s.sizes = append(s.sizes, seg.Limit().Position)
	}
	s.firstOpen = p.segments.FirstOpen()
	s.cursors = p.cursors.all()
	s.epochs = p.epochs.all()
	s.state = state{Synced: p.LogEnd(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.lastStamp.Load(), Arrival: p.arrival}
	s.state.Arrival.Born = bornOfSnapshot
	s.state.setMayHave(p.durability.mayHave())
	for _, open := range p.OpenTransactions() {
		if open.Producer.IsCoordinatedHere() && !p.store.isReplica {
			marker := record.NewMarker(open.Producer, false, p.dir.Clock.Now().UnixMilli())
			marker.SetLastOffset(s.state.Synced)
			p.epochs.stamp(marker)
			s.aborts = append(s.aborts, marker...)
			s.state.Synced++
		}
	}
	return nil
}

func (s *Snapshot) copySegment(i int, dest string, isLinked bool) error {
	seg := s.segments[i]
	var tail []byte
	if i+1 == len(s.segments) {
		tail = s.aborts
	}
	if !isLinked {
		if err := seg.CopyLog(dest, s.sizes[i], tail); err != nil {
			return err
		}
	}
	if err := seg.CopyProducerState(dest); err != nil {
		return err
	}
	// Indexes are left out from the first open transaction on. It may have committed since, and they would
	// then count records that the copy must hide.
	if i+1 == len(s.segments) || s.segments[i+1].Base > s.firstOpen {
		return nil
	}
	return seg.CopyDerived(dest)
}
