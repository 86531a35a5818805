package engine

import (
	"path"
	"slices"
	"strings"

	"topicfs/internal/data/datadir"
)

// PartitionAccess has the Access of the names in one partition's directory. "" is the directory itself.
type PartitionAccess map[string]datadir.Access

// Access returns what is kept for a path such as "", "topic" or "topic/0/log".
func (s *Store) Access(path string) datadir.Access {
	topic, rest, _ := strings.Cut(path, "/")
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.topics[topic]; t != nil {
		return t.file.Access.Get(rest)
	}
	return s.access.Get(path)
}

// SetAccess durably changes the fields of a path's Access that are set in change.
func (s *Store) SetAccess(path string, change datadir.Access) error {
	if path == "" {
		return s.change(func() error {
			access := s.access.With(path, change)
			if err := s.save(datadir.DefaultsFile, datadir.TopicFile{Settings: s.defaults, Access: access}); err != nil {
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

// resetAccess saves the rights of a partition that is about to be made, in place of those of any removed
// one. They reach the disk before its directory does, so no crash can leave it without them.
func (t *Topic) resetAccess(partition string, access PartitionAccess) error {
	table := t.file.Access
	if t.Origin() == "" { // A replica remakes a partition to fetch it again, and that keeps its rights.
		table = table.WithoutPartition(partition)
	}
	for name, given := range access {
		table = table.With(path.Join(partition, name), given)
	}
	if slices.Equal(table, t.file.Access) {
		return nil
	}
	return t.saveAccess(table)
}
