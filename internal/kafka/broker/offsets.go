package broker

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/handover"
)

// docs/groups.md lists these limits, so change it with them.
const (
	maxNote        = 4096   // the text that comes with a committed offset
	maxKeptOffsets = 20_000 // those that a read-only store keeps in memory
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

// topicPartition is a partition with its name. A gap has no log.
type topicPartition struct {
	topic  string
	number int32
	log    *partition.Partition
}

func (at topicPartition) path() string { return pathOf(at.topic, at.number) }

func (at topicPartition) cursors() map[string]partition.Cursor {
	if at.log == nil {
		return nil
	}
	return at.log.AllCursors()
}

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

// cursorsAt returns a partition's cursors by name. The caller must not change the map.
func (o *offsets) cursorsAt(at topicPartition) map[string]partition.Cursor {
	if !o.inMemory {
		return at.cursors()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	cursors := map[string]partition.Cursor{}
	maps.Copy(cursors, at.cursors())
	maps.Copy(cursors, o.kept[at.path()])
	maps.DeleteFunc(cursors, func(_ string, saved partition.Cursor) bool { return saved.Offset < 0 })
	return cursors
}

func (o *offsets) find(at topicPartition, cursor string) (partition.Cursor, bool) {
	if o.inMemory {
		o.mu.Lock()
		defer o.mu.Unlock()
		if saved, ok := o.kept[at.path()][cursor]; ok {
			return saved, saved.Offset >= 0
		}
	}
	saved, ok := at.cursors()[cursor]
	return saved, ok
}

// save commits an offset, which may be any number.
func (o *offsets) save(at topicPartition, group string, committed partition.Cursor) error {
	cursor, committed := partition.CursorFor(group, committed)
	if !o.inMemory {
		return at.log.Commit(cursor, committed)
	}
	if committed.Offset < 0 {
		committed.Outside = committed.Offset
		committed.Offset = 0
	}
	return o.keep(at, cursor, committed)
}

func (o *offsets) remove(at topicPartition, group string) error {
	cursor := name.CursorOf(group)
	if _, found := o.find(at, cursor); !found {
		return nil
	}
	if o.inMemory {
		return o.keep(at, cursor, partition.Cursor{Offset: -1})
	}
	if err := at.log.RemoveCursor(cursor); !errors.Is(err, partition.ErrNoCursor) {
		return err
	}
	return nil
}

func (o *offsets) keep(at topicPartition, cursor string, saved partition.Cursor) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	path := at.path()
	old, known := o.kept[path][cursor]
	if known && old == saved {
		return nil
	}
	if !known {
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

// placeForOffsets returns a partition, which may be a gap.
func (s *Server) placeForOffsets(topic string, number int32) (topicPartition, error) {
	log, err := s.partition(topic, number)
	if errors.Is(err, errGap) {
		return topicPartition{topic, number, nil}, nil
	}
	return topicPartition{topic, number, log}, err
}

// placesForOffsets yields each partition that can have offsets, in order of topic and number.
func (s *Server) placesForOffsets() iter.Seq2[topicPartition, error] {
	return func(yield func(topicPartition, error) bool) {
		for _, t := range s.Store.Topics() {
			if s.offsets.inMemory { // Such a store never makes a partition, so a gap can have offsets.
				for number := range min(partitionsShown(t), maxPartitions) {
					if !t.HasPartition(number) && !yield(topicPartition{t.Name(), int32(number), nil}, nil) {
						return
					}
				}
			}
			for _, number := range t.Partitions() {
				log, err := t.Partition(s.ctx, number)
				isRemoved := err != nil && !t.HasPartition(number)
				if !isRemoved && !yield(topicPartition{t.Name(), int32(number), log}, err) {
					return
				}
			}
		}
	}
}

// groupsWithOffsets returns the id of every group that has an offset.
func (s *Server) groupsWithOffsets() (map[string]bool, error) {
	ids := map[string]bool{}
	seen := map[string]bool{}
	for at, err := range s.placesForOffsets() {
		if err != nil {
			return nil, err
		}
		for cursor, saved := range s.offsets.cursorsAt(at) {
			if seen[cursor] {
				continue
			}
			if id, ok := name.GroupOf(cursor); ok || saved.Group != "" {
				seen[cursor] = true
				ids[cmp.Or(saved.Group, id)] = true
			}
		}
	}
	return ids, nil
}

// partitionsOfGroups returns the partitions in which each of some groups has an offset, topic by topic. In each
// partition it goes through the groups or through the cursors, whichever are fewer.
func (s *Server) partitionsOfGroups(ids []string) (map[string][]topicPartition, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	byCursor := map[string]string{}
	for _, id := range ids {
		byCursor[name.CursorOf(id)] = id
	}
	found := map[string][]topicPartition{}
	for at, err := range s.placesForOffsets() {
		if err != nil {
			return nil, err
		}
		candidates := maps.Keys(byCursor)
		if len(byCursor) > s.offsets.mostAt(at) {
			candidates = maps.Keys(s.offsets.cursorsAt(at))
		}
		for cursor := range candidates {
			id, isWanted := byCursor[cursor]
			if _, isSaved := s.offsets.find(at, cursor); isWanted && isSaved {
				found[id] = append(found[id], at)
			}
		}
	}
	return found, nil
}

// mostAt returns a count that is no less than that of a partition's cursors.
func (o *offsets) mostAt(at topicPartition) int {
	if !o.inMemory {
		return len(at.cursors())
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(at.cursors()) + len(o.kept[at.path()])
}
