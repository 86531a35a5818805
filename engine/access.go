package engine

import (
	"maps"
	"path"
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
			access := s.access.With(s.access.GroupOf(path).Set(path, change))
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
	return t.change(func() error { return t.saveAccess(t.file.Access.GroupOf(rest).Set(rest, change)) })
}

// copyOfFile returns the topic's file in a form that later changes leave alone.
func (t *Topic) copyOfFile() datadir.TopicFile {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	file := t.file
	file.Access = maps.Clone(file.Access)
	return file
}

// resetAccess saves the owners and modes of a partition that is about to be made, in place of those of any
// removed one. They reach the disk before its directory does, so no crash can leave it without them.
func (t *Topic) resetAccess(number string, access PartitionAccess) error {
	change := t.file.Access.GroupOf(number)
	isSame := len(access) == 0
	if t.Origin() == "" { // A replica removes a partition to fetch it anew, and that must not change its owners.
		isSame = isSame && len(change.Paths) == 0
		change.Paths = nil
	}
	if isSame {
		return nil
	}
	for name, given := range access {
		change = change.Set(path.Join(number, name), given)
	}
	return t.saveAccess(change)
}
