package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Snapshot copies the store to dest, which must be missing or empty. Each partition is copied as it is at some
// moment during the call, while appends and cleaning go on. It has each transaction whole or not at all. Segments that are no longer written become hard
// links where they can. A replica's snapshot is an ordinary store.
func (s *Store) Snapshot(ctx context.Context, dest string) error {
	if s.readOnly {
		return fault.Of(partition.ErrReadOnly, "a read-only mount makes no snapshot; copy its data directory")
	}
	dest, err := filepath.Abs(dest)
	if err != nil {
		return err
	}
	if s.contains(dest) {
		return fault.New(syscall.EINVAL, "%s is in the data directory; name a directory outside it", dest)
	}
	if err := datadir.MakeDir(s.disk, dest); err != nil {
		return err
	}
	entries, err := s.disk.ReadDir(dest)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		return fault.New(syscall.ENOTEMPTY, "%s is not empty; name a new directory", dest)
	}
	err = s.copyStore(ctx, dest)
	if err == nil {
		return nil
	}
	// The failed snapshot is cleared away, unless it has got as far as its version file. It is whole then,
	// and if it were half removed it would still pass for a store.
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
	moments := newMoments()
	defer moments.close()
	commits, err := s.transactions.Watch(func(p *partition.Partition) { moments.note(p) })
	if err != nil {
		return err
	}
	defer commits.Close()
	s.mu.RLock()
	files := map[string]datadir.TopicFile{datadir.DefaultsFile: {Settings: s.defaults, Access: s.access}}
	s.mu.RUnlock()
	for _, t := range s.Topics() {
		files[t.fileName()] = t.copyOfFile()
		for _, number := range t.Partitions() {
			dir := filepath.Join(dest, datadir.PartitionDirName(t.name, number))
			p, err := t.Partition(ctx, number)
			if err == nil {
				err = moments.copy(ctx, p, dir)
			}
			current := t.find(number)
			wasRemoved := current == nil || p != nil && current != p
			if err != nil && wasRemoved {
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
	if s.shared.Clients.Any() {
		if err := vfs.WriteFile(s.disk, filepath.Join(dest, datadir.ServedFile), datadir.Envelope(servedFile{}, 0)); err != nil {
			return err
		}
	}
	// The version file comes last, so that an unfinished snapshot is not taken for a store.
	if err := s.disk.SyncDir(dest); err != nil {
		return err
	}
	return vfs.Replace(s.disk, filepath.Join(dest, datadir.VersionFile), filepath.Join(dest, datadir.ScratchFile), []byte(datadir.Version))
}

// moments has each partition as a snapshot is to copy it. That is as it is when its turn comes, or as it was
// just before a transaction committed there, if that was sooner.
type moments struct {
	mu    sync.Mutex
	noted map[*partition.Partition]*moment
}

type moment struct {
	once     sync.Once
	snapshot *partition.Snapshot // It is nil after an error, and once it has been copied.
	err      error
}

func newMoments() *moments { return &moments{noted: map[*partition.Partition]*moment{}} }

func (m *moments) note(p *partition.Partition) *moment {
	m.mu.Lock()
	if m.noted[p] == nil {
		m.noted[p] = new(moment)
	}
	noted := m.noted[p]
	m.mu.Unlock()
	noted.once.Do(func() { noted.snapshot, noted.err = p.Snapshot() })
	return noted
}

func (m *moments) copy(ctx context.Context, p *partition.Partition, dest string) error {
	noted := m.note(p)
	if noted.err != nil {
		return noted.err
	}
	snapshot := noted.snapshot
	noted.snapshot = nil
	defer snapshot.Close()
	return snapshot.CopyTo(ctx, dest)
}

// close lets go of the partitions that were noted and never copied. No call of note may be under way.
func (m *moments) close() {
	for _, noted := range m.noted {
		if noted.snapshot != nil {
			noted.snapshot.Close()
		}
	}
}
