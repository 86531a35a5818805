package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/vfs"
)

// Snapshot makes dest, which must be missing or empty, a store with each
// partition as it is at some moment during the call. Appends and cleaning go on.
// Sealed segments are hard links where they can be.
func (s *Store) Snapshot(ctx context.Context, dest string) error {
	if s.readOnly {
		return fault.New(syscall.EROFS, "a read-only mount makes no snapshot; copy its data directory")
	}
	if err := s.makeDir(dest); err != nil {
		return err
	}
	if entries, err := s.fs.ReadDir(dest); err != nil {
		return err
	} else if len(entries) > 0 {
		return fault.New(syscall.ENOTEMPTY, "%s is not empty; name a new directory", dest)
	}
	err := s.copyTo(ctx, dest)
	if err != nil {
		entries, _ := s.fs.ReadDir(dest)
		for _, e := range entries {
			err = errors.Join(err, vfs.RemoveAll(s.fs, filepath.Join(dest, e.Name())))
		}
	}
	return err
}

func (s *Store) copyTo(ctx context.Context, dest string) error {
	s.mu.RLock()
	files := map[string]topicFile{defaultsFile: {Settings: s.defaults, Access: s.access}}
	s.mu.RUnlock()
	for _, t := range s.Topics() {
		s.mu.RLock()
		files[t.name+topicSuffix] = t.file
		s.mu.RUnlock()
		for _, number := range t.Partitions() {
			p, err := t.Partition(ctx, number)
			if err == nil {
				err = p.copyTo(ctx, filepath.Join(dest, filepath.Base(p.dir)))
			}
			if err != nil && t.find(number) != nil {
				return fmt.Errorf("cannot copy %s/%d: %w", t.name, number, err)
			}
		}
	}
	for name, file := range files {
		if err := vfs.WriteFile(s.fs, filepath.Join(dest, name), envelope(file, 0)); err != nil {
			return err
		}
	}
	// The version comes last, so that an unfinished copy is not taken for a store.
	if err := s.fs.SyncDir(dest); err != nil {
		return err
	}
	return vfs.Replace(s.fs, filepath.Join(dest, versionFile), filepath.Join(dest, scratchFile), []byte(formatVersion+"\n"))
}

// frozen is a partition at one moment.
type frozen struct {
	hold
	state    state
	cursors  map[string]Cursor
	sizes    []int64
	linked   []bool
	segments []*segment
}

// freeze pins the segments, and links the sealed ones into dest while no cleaner can rename them.
func (p *Partition) freeze(dest string) (*frozen, error) {
	p.saving.Lock()
	defer p.saving.Unlock()
	f := &frozen{hold: hold{pinned: true}, cursors: p.allCursors()}
	if _, err := f.take(p, p.Start(), NoEnd); err != nil {
		return nil, err
	}
	p.appending.Lock()
	f.segments = f.current()
	for _, seg := range f.segments {
		f.sizes = append(f.sizes, seg.limit().Position)
	}
	f.state = state{Synced: p.logEnd.Load(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.lastStamp.Load(), Sparse: p.sparse.Load(), Abutting: p.abutting.Load()}
	p.appending.Unlock()
	// Recovery could cut a sealed segment that is not synced, and with it the copy.
	synced := p.changeState(func(*state) {}) == nil
	for i, seg := range f.segments {
		f.linked = append(f.linked, synced && i < len(f.segments)-1 && p.store.fs.Link(seg.logPath(), filepath.Join(dest, fileName(seg.base, 0, logSuffix))) == nil)
	}
	return f, nil
}

func (p *Partition) copyTo(ctx context.Context, dest string) error {
	fsys := p.store.fs
	if err := fsys.Mkdir(dest); err != nil {
		return err
	}
	f, err := p.freeze(dest)
	if err != nil {
		return errors.Join(err, fsys.Remove(dest))
	}
	defer f.close()
	for i, seg := range f.segments {
		if err = ctx.Err(); err == nil && !f.linked[i] {
			err = seg.copyLog(dest, f.sizes[i])
		}
		if err == nil && i < len(f.segments)-1 {
			err = seg.copyDerived(dest)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(
		vfs.WriteFile(fsys, filepath.Join(dest, stateFile), envelope(f.state, stateSize)),
		vfs.WriteFile(fsys, filepath.Join(dest, cursorsFile), envelope(f.cursors, 0)),
		fsys.SyncDir(dest))
}

func (s *segment) copyLog(dest string, size int64) error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	path := filepath.Join(dest, fileName(s.base, 0, logSuffix))
	if err := copyToFile(s.p.store.fs, path, io.NewSectionReader(f, 0, size)); err != nil {
		return err
	}
	return s.p.store.fs.Chtimes(path, s.modTime())
}

// copyDerived spares the copy a rebuild. The summary is read first, since the
// indexes can only have grown since it was written.
func (s *segment) copyDerived(dest string) error {
	fsys := s.p.store.fs
	suffixes := []string{summarySuffix}
	for _, file := range new(summary).derivedFiles() {
		suffixes = append(suffixes, file.suffix)
	}
	contents := map[string][]byte{}
	for _, suffix := range suffixes {
		data, err := vfs.ReadFile(fsys, s.path(suffix))
		if err == nil {
			contents[suffix] = data
		} else if suffix == summarySuffix || !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	if s.retired.Load() { // the names may have been another segment's
		return nil
	}
	for suffix, data := range contents {
		if err := vfs.WriteFile(fsys, filepath.Join(dest, fileName(s.base, 0, suffix)), data); err != nil {
			return err
		}
	}
	return nil
}
