package engine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"topicfs/internal/datadir"
	"topicfs/internal/vfs"
)

// frozen is a partition at one moment. Its hold keeps the segments until they are copied.
type frozen struct {
	hold
	state     state
	cursors   map[string]Cursor
	segments  []*segment
	sizes     []int64 // of each segment's log
	linked    []bool  // whether each is in the snapshot already, as a hard link
	firstOpen int64
}

// freeze notes the partition as it is, and links its sealed segments into dest while
// nothing can rename them. Appends wait only for the noting.
func (p *Partition) freeze(dest string) (*frozen, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	f := &frozen{hold: hold{pinned: true}}
	if err := p.appender.whileIdle(func() error { return f.note(p) }); err != nil {
		return nil, err
	}
	// Recovery could cut a sealed segment that is not synced, and with it the link.
	synced := p.durability.change(func(*state) {}) == nil
	for i, seg := range f.segments {
		f.linked = append(f.linked, synced && i < len(f.segments)-1 && p.fs.Link(seg.logPath(), filepath.Join(dest, datadir.FileName(seg.base, 0, datadir.LogSuffix))) == nil)
	}
	return f, nil
}

func (f *frozen) note(p *Partition) error {
	if _, err := f.take(p.segments, p.Start(), NoEnd); err != nil {
		return err
	}
	f.segments, f.firstOpen, f.cursors = f.current(), p.bounds.firstOpen.Load(), p.cursors.all()
	for _, seg := range f.segments {
		f.sizes = append(f.sizes, seg.limit().Position)
	}
	f.state = state{
		Synced: p.LogEnd(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.bounds.lastStamp.Load(),
		Sparse: p.sparse.Load(), Abutting: p.abutting.Load(),
	}
	return nil
}

// copyPartition makes dest a copy of the partition's directory.
func (p *Partition) copyPartition(ctx context.Context, dest string) error {
	fsys := p.disk
	if err := fsys.Mkdir(dest); err != nil {
		return err
	}
	f, err := p.freeze(dest)
	if err != nil {
		return err
	}
	defer f.close()
	for i, seg := range f.segments {
		if err = ctx.Err(); err == nil && !f.linked[i] {
			err = seg.copyLog(dest, f.sizes[i])
		}
		if err == nil {
			err = seg.copyProducerState(dest)
		}
		// Sizes past an open transaction may come to count an outcome that the copy lacks.
		if err == nil && i < len(f.segments)-1 && f.segments[i+1].base <= f.firstOpen {
			err = seg.copyDerived(dest)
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

func (s *segment) copyLog(dest string, size int64) error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	path := filepath.Join(dest, datadir.FileName(s.base, 0, datadir.LogSuffix))
	if err := datadir.CopyToFile(s.home.disk, path, io.NewSectionReader(f, 0, size)); err != nil {
		return err
	}
	return s.home.disk.Chtimes(path, s.modTime())
}

// copyProducerState keeps a broker's word that a transaction with no marker is closed.
func (s *segment) copyProducerState(dest string) error {
	data, err := vfs.ReadFile(s.home.fs, s.path(datadir.ProducerStateSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return vfs.WriteFile(s.home.disk, filepath.Join(dest, datadir.FileName(s.base, 0, datadir.ProducerStateSuffix)), data)
}

// copyDerived spares the copy a rebuild. The summary is read first, since the
// indexes can only have grown since it was written.
func (s *segment) copyDerived(dest string) error {
	suffixes := []string{datadir.SummarySuffix}
	for _, file := range new(summary).derivedFiles() {
		suffixes = append(suffixes, file.suffix)
	}
	contents := map[string][]byte{}
	for _, suffix := range suffixes {
		data, err := vfs.ReadFile(s.home.fs, s.path(suffix))
		if err == nil {
			contents[suffix] = data
		} else if suffix == datadir.SummarySuffix || !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	if s.retired.Load() { // the names may have been another segment's
		return nil
	}
	for suffix, data := range contents {
		if err := vfs.WriteFile(s.home.disk, filepath.Join(dest, datadir.FileName(s.base, 0, suffix)), data); err != nil {
			return err
		}
	}
	return nil
}
