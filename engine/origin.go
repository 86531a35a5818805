package engine

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// checkOrigin refuses to open a replica as an ordinary store, or the reverse. The first
// could add records that the cluster lacks, and the second could delete a store's only ones.
func (s *Store) checkOrigin(wantReplica, used bool) error {
	data, err := vfs.ReadFile(s.disk, s.path(datadir.OriginFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.origin, s.isReplica = strings.TrimSpace(string(data)), wantReplica
	switch isReplica := err == nil; {
	case isReplica == wantReplica || isReplica && s.readOnly:
		return nil
	case isReplica && s.origin == "": // it never reached a cluster, so it holds nothing
		return s.disk.Remove(s.path(datadir.OriginFile)) // the first topic's creation syncs this
	case isReplica:
		return fault.Of(datadir.ErrReplica, "%s is a replica of a cluster", s.dataDir)
	case used || s.shared.ForSegments.FromBroker:
		return fault.Of(datadir.ErrNoReplica, "%s holds records of its own, so it cannot be a cluster's replica", s.dataDir)
	}
	return s.replace(datadir.OriginFile, nil)
}

// Origin returns what SetOrigin last named, or "".
func (s *Store) Origin() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.origin
}

// SetOrigin durably names what a store opened with Options.Replica is a copy of.
func (s *Store) SetOrigin(origin string) error {
	return s.change(func() error {
		if !s.isReplica { // writing the file would mark it as a replica
			return fault.New(syscall.EINVAL, "%s is no replica, so it has no origin", s.dataDir)
		}
		if err := s.replace(datadir.OriginFile, []byte(origin+"\n")); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.origin = origin
		return nil
	})
}

// Origin returns what SetOrigin last named, or "".
func (t *Topic) Origin() string {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.file.Origin
}

// SetOrigin durably names what a topic of a replica is a copy of.
func (t *Topic) SetOrigin(origin string) error {
	return t.change(func() error {
		file := t.file
		file.Origin = origin
		return t.save(file)
	})
}
