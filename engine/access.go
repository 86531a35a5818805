package engine

import (
	"path"
	"slices"
	"strings"

	"topicfs/internal/data/datadir"
)

// PartitionAccess has owners and modes for the files that a mount shows in one partition's directory, by name.
// The name "" is the directory itself.
type PartitionAccess map[string]datadir.Access

// Access returns the saved owner and mode of a path in the mount, such as "", "topic" or "topic/0/log".
// The store only keeps them, and enforces none.
func (s *Store) Access(path string) datadir.Access {
	topic, rest, _ := strings.Cut(path, "/")
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.topics[topic]; t != nil {
		return t.file.Access.Get(rest)
	}
	return s.access.Get(path)
}

// SetAccess durably changes a path's owner, group or mode. Those that are not set in change stay as they are.
func (s *Store) SetAccess(path string, change datadir.Access) error {
	if path == "" {
		return s.change(func() error {
			access := s.access.With(path, change)
			if err := s.saveDefaults(access); err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.access = access
			return nil
		})
	}
	topic, rest, _ := strings.Cut(path, "/")
	t, err := s.Topic(topic)
	if err != nil {
		return err
	}
	return t.change(func() error { return t.saveAccess(t.file.Access.With(rest, change)) })
}

func (t *Topic) saveAccess(access datadir.AccessTable) error {
	file := t.file
	file.Access = access
	return t.save(file)
}

// resetAccess saves the owners and modes of a partition that is about to be made, in place of those of any
// removed one. They reach the disk before its directory does, so no crash can leave it without them.
func (t *Topic) resetAccess(number string, access PartitionAccess) error {
	table := t.file.Access
	if t.Origin() == "" { // A replica removes a partition to fetch it anew, and that must not change its owners.
		table = table.WithoutPartition(number)
	}
	for name, given := range access {
		table = table.With(path.Join(number, name), given)
	}
	if slices.Equal(table, t.file.Access) {
		return nil
	}
	return t.saveAccess(table)
}
