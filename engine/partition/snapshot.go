package partition

import (
	"context"
	"errors"
	"path/filepath"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// frozen is a partition as it was at one moment, for a snapshot. Its hold keeps the
// segments until they are copied. It belongs to the goroutine that makes the snapshot.
type frozen struct {
	hold      segmentset.Hold
	state     state
	cursors   map[string]Cursor
	noted     []*segment.Segment
	sizes     []int64 // of each segment's log
	linked    []bool  // whether each is in the snapshot already, as a hard link
	firstOpen int64
}

// freeze notes the partition as it is, and links its sealed segments into dest while
// nothing can rename them. Appends wait only until it is noted.
func (p *Partition) freeze(dest string) (*frozen, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	f := &frozen{hold: segmentset.Hold{Pinned: true}}
	if err := p.appender.whileIdle(func() error { return f.note(p) }); err != nil {
		return nil, err
	}
	// Only synced segments are linked. Recovery may cut others short, and a link with them.
	synced := p.durability.change(func(*state) {}) == nil
	for i, seg := range f.noted {
		f.linked = append(f.linked, synced && i < len(f.noted)-1 && seg.LinkLog(dest) == nil)
	}
	return f, nil
}

func (f *frozen) note(p *Partition) error {
	if _, err := f.hold.TakeAll(p.segments); err != nil {
		return err
	}
	f.noted, f.firstOpen, f.cursors = f.hold.Current(), p.segments.FirstOpen(), p.cursors.all()
	for _, seg := range f.noted {
		f.sizes = append(f.sizes, seg.Limit().Position)
	}
	f.state = state{
		Synced: p.LogEnd(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.lastStamp.Load(),
		Arrival: p.arrived.inSnapshot(),
	}
	f.state.allow(p.dir.Gaps(), p.hasTransactions.Load())
	return nil
}

// CopyTo makes dest a copy of the partition's directory.
func (p *Partition) CopyTo(ctx context.Context, dest string) error {
	fsys := p.dir.Disk
	if err := fsys.Mkdir(dest); err != nil {
		return err
	}
	f, err := p.freeze(dest)
	if err != nil {
		return err
	}
	defer f.hold.Close()
	for i, seg := range f.noted {
		if err = ctx.Err(); err == nil && !f.linked[i] {
			err = seg.CopyLog(dest, f.sizes[i])
		}
		if err == nil {
			err = seg.CopyProducerState(dest)
		}
		// From an open transaction on, the indexes are not copied. It may have ended since,
		// and they would then count records that the snapshot must hide.
		if err == nil && i < len(f.noted)-1 && f.noted[i+1].Base <= f.firstOpen {
			err = seg.CopyDerived(dest)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(
		vfs.WriteFile(fsys, filepath.Join(dest, datadir.StateFile), datadir.Envelope(f.state, stateSize)),
		vfs.WriteFile(fsys, filepath.Join(dest, datadir.CursorsFile), datadir.Envelope(f.cursors, 0)),
		fsys.SyncDir(dest))
}
