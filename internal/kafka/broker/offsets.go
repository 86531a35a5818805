package broker

import (
	"cmp"
	"errors"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/handover"
)

// offsets keeps the groups' offsets, as the cursors of their names. A read-only store cannot save
// a cursor, so there they are kept in memory, and take precedence over the cursors on the disk.
type offsets struct {
	inMemory bool
	saved    handover.Store

	mu    sync.Mutex                             // guards the fields below
	kept  map[string]map[string]partition.Cursor // by TOPIC/N, then by cursor; an offset of -1 hides a stored one
	count int
}

// topicPartition is a partition with the name of its topic.
type topicPartition struct {
	topic string
	log   *partition.Partition
}

func (at topicPartition) path() string { return pathOf(at.topic, int32(at.log.Number())) }

func newOffsets(store *engine.Store, saved handover.Store) *offsets {
	o := &offsets{inMemory: store.ReadOnly(), saved: saved, kept: map[string]map[string]partition.Cursor{}}
	for _, key := range saved.Keys(handover.Offsets) {
		if cursors, found := handover.Load[map[string]partition.Cursor](saved, key); found {
			o.kept[key.Name] = cursors
			o.count += len(cursors)
		}
	}
	return o
}

func (o *offsets) find(at topicPartition, group string) (partition.Cursor, bool) {
	cursor := name.CursorOf(group)
	o.mu.Lock()
	saved, ok := o.kept[at.path()][cursor]
	o.mu.Unlock()
	if ok {
		return saved, saved.Offset >= 0
	}
	saved, err := at.log.Cursor(cursor)
	return saved, err == nil
}

func (o *offsets) save(at topicPartition, group string, offset int64, note string) error {
	if old, ok := o.find(at, group); ok && old.Offset == offset && old.Note == note {
		return nil // Idle consumers commit the same offset again and again, and each save costs a sync.
	}
	cursor := name.CursorOf(group)
	saved := partition.Cursor{Offset: offset, Note: note}
	if _, reversible := name.GroupOf(cursor); !reversible {
		saved.Group = group
	}
	if o.inMemory {
		return o.keep(at, cursor, saved)
	}
	return at.log.Commit(cursor, saved)
}

func (o *offsets) remove(at topicPartition, group string) error {
	if o.inMemory {
		return o.keep(at, name.CursorOf(group), partition.Cursor{Offset: -1})
	}
	if err := at.log.RemoveCursor(name.CursorOf(group)); !errors.Is(err, partition.ErrNoCursor) {
		return err
	}
	return nil
}

func (o *offsets) keep(at topicPartition, cursor string, saved partition.Cursor) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	path := at.path()
	if _, known := o.kept[path][cursor]; !known {
		if o.count >= maxKeptOffsets {
			return refuse(kerr.InvalidCommitOffsetSize, "with --read-only, topicfs keeps at most %d offsets", maxKeptOffsets)
		}
		o.count++
	}
	if o.kept[path] == nil {
		o.kept[path] = map[string]partition.Cursor{}
	}
	o.kept[path][cursor] = saved
	o.saved.Apply(handover.Put(handover.Key{Kind: handover.Offsets, Name: path}, o.kept[path]))
	return nil
}

// groupsAt returns the ids of the groups that have an offset in a partition.
func (o *offsets) groupsAt(at topicPartition) (ids []string) {
	cursors := map[string]partition.Cursor{}
	for _, cursor := range at.log.Cursors() {
		if saved, err := at.log.Cursor(cursor); err == nil {
			cursors[cursor] = saved
		}
	}
	o.mu.Lock()
	maps.Copy(cursors, o.kept[at.path()])
	o.mu.Unlock()
	for cursor, saved := range cursors {
		if id, ok := name.GroupOf(cursor); saved.Offset >= 0 && (ok || saved.Group != "") {
			ids = append(ids, cmp.Or(saved.Group, id))
		}
	}
	return ids
}

// savedGroups returns, by group, the partitions in which it has an offset, in order of topic and number.
func (s *Server) savedGroups() (map[string][]topicPartition, error) {
	saved := map[string][]topicPartition{}
	for _, t := range s.Store.Topics() {
		for _, number := range t.Partitions() {
			log, err := t.Partition(s.ctx, number)
			if err != nil && t.HasPartition(number) {
				return nil, err
			}
			if err != nil {
				continue
			}
			at := topicPartition{t.Name(), log}
			for _, id := range s.offsets.groupsAt(at) {
				saved[id] = append(saved[id], at)
			}
		}
	}
	return saved, nil
}

func (s *Server) partitionsOfGroup(group string) ([]topicPartition, error) {
	saved, err := s.savedGroups()
	return saved[group], err
}

// partitionsOfIdleGroup is partitionsOfGroup for a group whose offsets are to be removed. It fails if the
// group is in use, or has no offsets.
func (s *Server) partitionsOfIdleGroup(group string) ([]topicPartition, error) {
	if hasMembers, isLocked := s.Shared.UsersOf(name.CursorOf(group)); hasMembers || isLocked {
		return nil, kerr.NonEmptyGroup
	}
	partitions, err := s.partitionsOfGroup(group)
	if err == nil && len(partitions) == 0 {
		err = kerr.GroupIDNotFound
	}
	return partitions, err
}
