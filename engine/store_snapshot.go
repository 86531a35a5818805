package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Snapshot makes dest, which must be missing or empty, a store with each
// partition as it is at some moment during the call. Appends and cleaning go on.
// Sealed segments are hard links where they can be. A replica's snapshot is an ordinary store.
func (s *Store) Snapshot(ctx context.Context, dest string) error {
	if s.readOnly {
		return fault.Of(ErrReadOnly, "a read-only mount makes no snapshot; copy its data directory")
	}
	dest, err := filepath.Abs(dest)
	if err != nil {
		return err
	}
	if s.contains(dest) {
		return invalid("%s is in the data directory; name a directory outside it", dest)
	}
	if err := datadir.MakeDir(s.disk, dest); err != nil {
		return err
	}
	if entries, err := s.disk.ReadDir(dest); err != nil {
		return err
	} else if len(entries) > 0 {
		return fault.Of(errDestinationInUse, "%s is not empty; name a new directory", dest)
	}
	if err = s.copyStore(ctx, dest); err == nil {
		return nil
	}
	// Clear away the failed snapshot, unless it has its version file. It is whole then, and
	// if it were half removed it would still pass for a store.
	if _, missing := s.disk.Stat(filepath.Join(dest, datadir.VersionFile)); errors.Is(missing, fs.ErrNotExist) {
		entries, _ := s.disk.ReadDir(dest)
		for _, e := range entries {
			err = errors.Join(err, vfs.RemoveAll(s.disk, filepath.Join(dest, e.Name())))
		}
	}
	return err
}

// contains reports whether an absolute path is the data directory or lies in it.
func (s *Store) contains(path string) bool {
	data, err := s.disk.Stat(s.dataDir)
	for ; err == nil && path != "/"; path = filepath.Dir(path) {
		if info, err := s.disk.Stat(path); err == nil && os.SameFile(info, data) {
			return true
		}
	}
	return false
}

func (s *Store) copyStore(ctx context.Context, dest string) error {
	s.mu.RLock()
	files := map[string]datadir.TopicFile{datadir.DefaultsFile: {Settings: s.defaults, Access: s.access}}
	s.mu.RUnlock()
	for _, t := range s.Topics() {
		s.mu.RLock()
		files[t.name+datadir.TopicSuffix] = t.file
		s.mu.RUnlock()
		for _, number := range t.Partitions() {
			dir := filepath.Join(dest, datadir.PartitionDirName(t.name, number))
			p, err := t.Partition(ctx, number)
			if err == nil {
				err = p.copyPartition(ctx, dir)
			}
			if now := t.find(number); err != nil && (now == nil || p != nil && now != p) { // it was removed meanwhile
				err = vfs.RemoveAll(s.disk, dir)
			}
			if err != nil {
				return fmt.Errorf("cannot copy %s/%d: %w", t.name, number, err)
			}
		}
	}
	for name, file := range files {
		if err := vfs.WriteFile(s.disk, filepath.Join(dest, name), file.Envelope()); err != nil {
			return err
		}
	}
	// The version comes last, so that an unfinished snapshot is not taken for a store.
	if err := s.disk.SyncDir(dest); err != nil {
		return err
	}
	return vfs.Replace(s.disk, filepath.Join(dest, datadir.VersionFile), filepath.Join(dest, datadir.ScratchFile), []byte(datadir.Version))
}

// frozen is a partition as it was at one moment, for a snapshot. Its hold keeps the
// segments until they are copied. It belongs to the goroutine that makes the snapshot.
type frozen struct {
	hold
	state     state
	cursors   map[string]Cursor
	noted     []*segment
	sizes     []int64 // of each segment's log
	linked    []bool  // whether each is in the snapshot already, as a hard link
	firstOpen int64
}

// freeze notes the partition as it is, and links its sealed segments into dest while
// nothing can rename them. Appends wait only until it is noted.
func (p *Partition) freeze(dest string) (*frozen, error) {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	f := &frozen{hold: hold{pinned: true}}
	if err := p.appender.whileIdle(func() error { return f.note(p) }); err != nil {
		return nil, err
	}
	// Only synced segments are linked. Recovery may cut others short, and a link with them.
	synced := p.durability.change(func(*state) {}) == nil
	for i, seg := range f.noted {
		f.linked = append(f.linked, synced && i < len(f.noted)-1 && p.fs.Link(seg.logPath(), filepath.Join(dest, datadir.FileName(seg.base, 0, datadir.LogSuffix))) == nil)
	}
	return f, nil
}

func (f *frozen) note(p *Partition) error {
	if _, err := f.take(p.segments, p.Start(), NoEnd); err != nil {
		return err
	}
	f.noted, f.firstOpen, f.cursors = f.current(), p.bounds.firstOpen.Load(), p.cursors.all()
	for _, seg := range f.noted {
		f.sizes = append(f.sizes, seg.limit().Position)
	}
	f.state = state{
		Synced: p.LogEnd(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.bounds.lastStamp.Load(),
		Sparse: p.sparse.Load(), Abutting: p.abutting.Load(), Arrival: p.arrived.inSnapshot(),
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
	for i, seg := range f.noted {
		if err = ctx.Err(); err == nil && !f.linked[i] {
			err = seg.copyLog(dest, f.sizes[i])
		}
		if err == nil {
			err = seg.copyProducerState(dest)
		}
		// From an open transaction on, the indexes are not copied. It may have ended since,
		// and they would then count records that the snapshot must hide.
		if err == nil && i < len(f.noted)-1 && f.noted[i+1].base <= f.firstOpen {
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

// copyProducerState copies a broker's producer state file, if the segment has one. It may
// be all that shows that a transaction with no marker has ended.
func (s *segment) copyProducerState(dest string) error {
	data, err := vfs.ReadFile(s.home.fs, s.path(datadir.ProducerStateSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return vfs.WriteFile(s.home.disk, filepath.Join(dest, datadir.FileName(s.base, 0, datadir.ProducerStateSuffix)), data)
}

// copyDerived copies the summary and indexes if it can, which spares the snapshot a rebuild.
// The summary is read first, since indexes that have grown since then still match it.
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
	if s.retired.Load() { // the files just read may be those of the segment that replaced it
		return nil
	}
	for suffix, data := range contents {
		if err := vfs.WriteFile(s.home.disk, filepath.Join(dest, datadir.FileName(s.base, 0, suffix)), data); err != nil {
			return err
		}
	}
	return nil
}
