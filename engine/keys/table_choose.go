package keys

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"topicfs/engine/keys/keyrun"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// chooseAndOpen finds a new table's records. If an index points to a record that is gone, it fails and notes
// the partition in outdated. The next try makes that index again while it holds the segments, so that
// compaction cannot outdate the index once more.
func (t *Table) chooseAndOpen(ctx context.Context, partitions []*partition.Partition, outdated map[*partition.Partition]bool) (view.CompositeReader, error) {
	defer func() { t.holds().Close() }() // The parts are added below.
	hiding, err := t.choose(ctx, partitions, outdated)
	if err != nil {
		return nil, err
	}
	for i, part := range t.parts {
		if err := part.checkPresent(ctx, hiding[i]); err != nil {
			outdated[part.partition] = errors.Is(err, ErrRecordGone)
			return nil, err
		}
	}
	return t.Open()
}

// choose reads all the key indexes side by side, and gives each part the offsets of its winners. It returns,
// for each partition, the offsets of records that may hide another value, and so must be checked.
func (t *Table) choose(ctx context.Context, partitions []*partition.Partition, outdated map[*partition.Partition]bool) (hiding []*roaring64.Bitmap, _ error) {
	var sources []keyrun.Source
	for _, p := range partitions {
		k := t.store.of(p)
		if err := k.busy.Acquire(ctx); err != nil {
			return nil, err
		}
		defer k.busy.Unlock()
		entries, err := t.addPart(ctx, k, outdated[p])
		if err != nil {
			return nil, err
		}
		sources = append(sources, entries)
	}
	shown, inFront := newOffsetSets(len(partitions)), newOffsetSets(len(partitions))
	for group, err := range keyrun.Groups(sources) {
		if err != nil {
			return nil, err
		}
		winner, hides := winnerOf(group)
		for _, e := range group {
			if e == winner && hides || showsAborted(partitions[e.Source]) {
				inFront.add(e)
			}
		}
		if !winner.IsTombstone() {
			shown.add(winner)
		}
	}
	for i, offsets := range shown.finish() {
		t.parts[i].offsets = offsets
	}
	return inFront.finish(), nil
}

// addPart keeps a partition's segments readable for the table, and returns the entries of its keys. The caller
// holds the index's busy lock.
func (t *Table) addPart(ctx context.Context, k *index, isOutdated bool) (keyrun.Source, error) {
	p := k.p
	// The segments are held before the index catches up. Compaction can then remove an indexed record only
	// for a later one of its key, and the index has that one too.
	part := &tablePart{partition: p, number: p.Number()}
	var err error
	if part.revision, err = part.hold.TakeAll(p.Set()); err != nil {
		return nil, err
	}
	t.parts = append(t.parts, part)
	if isOutdated {
		k.startOver(ErrRecordGone)
	}
	if err := k.catchUp(ctx, inMemoryIfNeeded); err != nil {
		return nil, k.startOverIfDamaged(err)
	}
	part.hold.EndAt(k.until)
	if at := p.Modified(); at.After(t.modified) {
		t.modified = at
	}
	entries := keyrun.Merged(append(entriesOf(k.all()), k.recentEntries()), part.hold.From())
	return func() (keyrun.Entry, error) {
		e, err := entries()
		return e, k.startOverIfDamaged(err)
	}, nil
}

func (k *index) startOverIfDamaged(err error) error {
	if errors.Is(err, keyrun.ErrDamaged) {
		k.startOver(err)
	}
	return err
}

// checkPresent fails with ErrRecordGone, unless there is a record at each of the offsets.
func (p *tablePart) checkPresent(ctx context.Context, offsets *roaring64.Bitmap) error {
	if p.partition.Dir().Gaps() == segment.NoGaps { // It has never been compacted.
		return nil
	}
	var w segment.Walker
	defer w.Release()
	missing := offsets.GetCardinality()
	_, err := p.walkOffsets(ctx, &w, offsets, 0, func(*record.Record) bool {
		missing--
		return true
	})
	if err != nil || missing == 0 {
		return err
	}
	return ErrRecordGone
}

// offsetSets collects offsets for each partition. It sorts them first, since a bitmap takes them much faster in order.
type offsetSets struct {
	sets     []*roaring64.Bitmap
	unsorted [][]uint64
	added    int
}

func newOffsetSets(partitions int) *offsetSets {
	s := &offsetSets{unsorted: make([][]uint64, partitions)}
	for range partitions {
		s.sets = append(s.sets, roaring64.New())
	}
	return s
}

func (s *offsetSets) add(e keyrun.Found) {
	const sortedAtOnce = 1 << 20
	s.unsorted[e.Source] = append(s.unsorted[e.Source], uint64(e.Offset()))
	s.added++
	if s.added%sortedAtOnce == 0 {
		s.flush()
	}
}

func (s *offsetSets) flush() {
	for i, offsets := range s.unsorted {
		slices.Sort(offsets)
		s.sets[i].AddMany(offsets)
		s.unsorted[i] = offsets[:0]
	}
}

func (s *offsetSets) finish() []*roaring64.Bitmap {
	s.flush()
	for _, set := range s.sets {
		set.RunOptimize()
	}
	return s.sets
}
