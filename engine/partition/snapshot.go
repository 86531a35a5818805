package partition

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// bornOfSnapshot is a creation time that no file has, so a snapshot's first mount knows that it is a copy.
const bornOfSnapshot = -1

// snapshot is a partition as it was at one moment, while CopyTo copies it.
type snapshot struct {
	hold      segmentset.Hold // keeps the cleaner from freeing the segments until they are copied
	state     state
	cursors   map[string]Cursor
	epochs    []datadir.EpochStart
	segments  []*segment.Segment
	sizes     []int64 // the size of each segment's log
	linked    []bool  // whether each segment's log is in the copy already, as a hard link
	firstOpen int64   // where the oldest open transaction starts
}

// CopyTo makes dest a durable copy of the partition's directory, as it is at one moment. Appends go on meanwhile.
func (p *Partition) CopyTo(ctx context.Context, dest string) error {
	disk := p.dir.Disk
	if err := disk.Mkdir(dest); err != nil {
		return err
	}
	s, err := p.beginSnapshot(dest)
	if err != nil {
		return err
	}
	defer s.hold.Close()
	for i := range s.segments {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.copySegment(i, dest); err != nil {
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

// beginSnapshot notes the partition's segments and their sizes, which is all that appends wait for. It then
// hard-links all but the last into dest, while the cleaner cannot rename them.
func (p *Partition) beginSnapshot(dest string) (*snapshot, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	s := &snapshot{hold: segmentset.Hold{Pinned: true, Verbatim: true}}
	if err := p.appender.whileIdle(func() error { return s.note(p) }); err != nil {
		return nil, err
	}
	// Only synced segments may be linked. Recovery can truncate any other, and that would change the copy too.
	if p.durability.checkpoint() == nil {
		for i, seg := range s.segments[:len(s.segments)-1] {
			s.linked[i] = seg.LinkLog(dest) == nil
		}
	}
	return s, nil
}

func (s *snapshot) note(p *Partition) error {
	if _, err := s.hold.TakeAll(p.segments); err != nil {
		return err
	}
	s.segments = s.hold.Current()
	s.linked = make([]bool, len(s.segments))
	for _, seg := range s.segments {
		s.sizes = append(s.sizes, seg.Limit().Position)
	}
	s.firstOpen = p.segments.FirstOpen()
	s.cursors = p.cursors.all()
	s.epochs = p.epochs.all()
	s.state = state{Synced: p.LogEnd(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.lastStamp.Load(), Arrival: p.arrival}
	s.state.Arrival.Born = bornOfSnapshot
	s.state.setMayHave(p.durability.mayHave())
	return nil
}

func (s *snapshot) copySegment(i int, dest string) error {
	seg := s.segments[i]
	if !s.linked[i] {
		if err := seg.CopyLog(dest, s.sizes[i]); err != nil {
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
