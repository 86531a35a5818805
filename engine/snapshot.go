package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/vfs"
)

// Snapshot makes dest, which must be missing or empty, a store with each
// partition as it is at some moment during the call. Appends and cleaning go on.
// Sealed segments are hard links where they can be. A replica's copy is an ordinary store.
func (s *Store) Snapshot(ctx context.Context, dest string) error {
	if s.readOnly {
		return fault.New(syscall.EROFS, "a read-only mount makes no snapshot; copy its data directory")
	}
	dest, err := filepath.Abs(dest)
	if err != nil {
		return err
	}
	if s.contains(dest) {
		return fault.New(syscall.EINVAL, "%s is in the data directory; name a directory outside it", dest)
	}
	if err := s.makeDir(dest); err != nil {
		return err
	}
	if entries, err := s.fs.ReadDir(dest); err != nil {
		return err
	} else if len(entries) > 0 {
		return fault.New(syscall.ENOTEMPTY, "%s is not empty; name a new directory", dest)
	}
	if err = s.copyStore(ctx, dest); err == nil {
		return nil
	}
	// A copy that has its version is whole, and half removed it would still pass for that.
	if _, missing := s.fs.Stat(filepath.Join(dest, versionFile)); errors.Is(missing, fs.ErrNotExist) {
		entries, _ := s.fs.ReadDir(dest)
		for _, e := range entries {
			err = errors.Join(err, vfs.RemoveAll(s.fs, filepath.Join(dest, e.Name())))
		}
	}
	return err
}

// contains reports whether an absolute path is the data directory or lies in it.
func (s *Store) contains(path string) bool {
	data, err := s.fs.Stat(s.dir)
	for ; err == nil && path != "/"; path = filepath.Dir(path) {
		if info, err := s.fs.Stat(path); err == nil && os.SameFile(info, data) {
			return true
		}
	}
	return false
}

func (s *Store) copyStore(ctx context.Context, dest string) error {
	s.mu.RLock()
	files := map[string]topicFile{defaultsFile: {Settings: s.defaults, Access: s.access}}
	s.mu.RUnlock()
	for _, t := range s.Topics() {
		s.mu.RLock()
		files[t.name+topicSuffix] = t.file
		s.mu.RUnlock()
		for _, number := range t.Partitions() {
			dir := filepath.Join(dest, partitionDirName(t.name, number))
			p, err := t.Partition(ctx, number)
			if err == nil {
				err = p.copyPartition(ctx, dir)
			}
			if now := t.find(number); err != nil && (now == nil || p != nil && now != p) { // it was removed meanwhile
				err = vfs.RemoveAll(s.fs, dir)
			}
			if err != nil {
				return fmt.Errorf("cannot copy %s/%d: %w", t.name, number, err)
			}
		}
	}
	for name, file := range files {
		if err := vfs.WriteFile(s.fs, filepath.Join(dest, name), file.envelope()); err != nil {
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
	state     state
	cursors   map[string]Cursor
	sizes     []int64
	linked    []bool
	segments  []*segment
	firstOpen int64
}

// freeze pins the segments, and links the sealed ones into dest while no cleaner can rename them.
func (p *Partition) freeze(dest string) (*frozen, error) {
	p.saving.Lock()
	defer p.saving.Unlock()
	f := &frozen{hold: hold{pinned: true}, cursors: p.allCursors()}
	p.appending.Lock()
	if _, err := f.take(p, p.Start(), NoEnd); err != nil {
		p.appending.Unlock()
		return nil, err
	}
	f.segments, f.firstOpen = f.current(), p.firstOpen.Load()
	for _, seg := range f.segments {
		f.sizes = append(f.sizes, seg.limit().Position)
	}
	f.state = state{Synced: p.logEnd.Load(), Start: p.Start(), Compacted: p.Compacted(), LastStamp: p.lastStamp.Load(), Sparse: p.sparse.Load(), Abutting: p.abutting.Load()}
	p.appending.Unlock()
	// Recovery could cut a sealed segment that is not synced, and with it the copy.
	synced := p.changeState(func(*state) {}) == nil
	for i, seg := range f.segments {
		f.linked = append(f.linked, synced && i < len(f.segments)-1 && p.fs.Link(seg.logPath(), filepath.Join(dest, fileName(seg.base, 0, logSuffix))) == nil)
	}
	return f, nil
}

func (p *Partition) copyPartition(ctx context.Context, dest string) error {
	fsys := p.store.fs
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
			err = seg.copyProducers(dest)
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

// copyProducers keeps a broker's word that a transaction with no marker is closed.
func (s *segment) copyProducers(dest string) error {
	data, err := vfs.ReadFile(s.p.fs, s.path(snapshotSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return vfs.WriteFile(s.p.store.fs, filepath.Join(dest, fileName(s.base, 0, snapshotSuffix)), data)
}

// copyDerived spares the copy a rebuild. The summary is read first, since the
// indexes can only have grown since it was written.
func (s *segment) copyDerived(dest string) error {
	suffixes := []string{summarySuffix}
	for _, file := range new(summary).derivedFiles() {
		suffixes = append(suffixes, file.suffix)
	}
	contents := map[string][]byte{}
	for _, suffix := range suffixes {
		data, err := vfs.ReadFile(s.p.fs, s.path(suffix))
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
		if err := vfs.WriteFile(s.p.store.fs, filepath.Join(dest, fileName(s.base, 0, suffix)), data); err != nil {
			return err
		}
	}
	return nil
}
