package segmentset

import (
	"context"
	"errors"
	"slices"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// eras numbers the versions of a partition's list of segments. Each deletion, compaction or packing starts a
// new era, and a roll does not. So a reader's era tells a later process which segments that reader had.
type eras struct {
	current int64
	// announced is one more than current while a change is being made on the disk, and otherwise the same.
	announced int64
	// first is the partition's first era. Earlier ones belong to a removed partition that had the same name.
	first int64
}

// savedEras is what the next process needs to know of a partition's eras, and of its deleted but still readable offsets.
type savedEras struct {
	Announced     int64       `cbor:"announced,omitempty"`
	First         int64       `cbor:"first,omitempty"`
	ExpiredBefore int64       `cbor:"expired_before,omitempty"`
	StartMoves    []startMove `cbor:"start_moves,omitempty"`
}

// savedRetired is what the next process needs to know of a segment that has left the list, and that readers still hold.
type savedRetired struct {
	Segment   segment.Saved `cbor:"segment"`
	Born      birth         `cbor:"born"`
	RemovedIn int64         `cbor:"removed_in,omitempty"`
	Cause     Cause         `cbor:"cause,omitempty"`
	IdleSince time.Time     `cbor:"idle_since"`
}

// birth has the eras in which a segment came to be as it is. Both are 0 for one that appends have made.
type birth struct {
	// Records is when compaction last changed its records, and Batches when that or packing changed its bytes.
	Records int64 `cbor:"records,omitempty"`
	Batches int64 `cbor:"batches,omitempty"`
}

// savedRewritten has the births of the last two segments that were rewritten at some base offset. It takes two,
// because a crash may leave both the new segment and the one that it replaces on the disk.
type savedRewritten struct {
	Latest birth `cbor:"latest"`
	Before birth `cbor:"before"`
}

func (set *Set) key(kind handover.Kind, id int64) handover.Key {
	return handover.Key{Kind: kind, Name: set.Dir.Name, ID: uint64(id)}
}

// saveEras saves the eras and the recent moves of the start offset for the next process. The caller holds mu.
func (set *Set) saveEras() {
	saved := savedEras{set.eras.announced, set.eras.first, set.ExpiredBefore(), set.startMoves}
	set.Shared.Stash.Apply(handover.Put(set.key(handover.Eras, 0), saved))
}

func (set *Set) saveRetired(seg segment.Saved, life lifetime) {
	saved := savedRetired{seg, life.born, life.removedIn, life.cause, life.idleSince}
	set.Shared.Stash.Apply(handover.Put(set.key(handover.Retired, seg.Alias), saved))
}

// AnnounceEra must be called before a deletion or a rewritten segment is committed on the disk. If this process then
// dies, the next one knows that the list has changed since any reader was opened.
func (set *Set) AnnounceEra() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.eras.announced = set.eras.current + 1
	set.saveEras()
}

// NoteRewritten notes that seg is the result of a compaction or a packing which loading has just finished, so
// that readers from earlier eras are given it only if it has the bytes that they know.
func (set *Set) NoteRewritten(seg *segment.Segment, cause Cause) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.noteRewrittenLocked(seg, cause)
}

func (set *Set) noteRewrittenLocked(seg *segment.Segment, cause Cause) {
	born := set.rewrittenIn(seg.Base).Latest
	if before := born; before.Batches != set.eras.current {
		born.Batches = set.eras.current
		if cause != Packed {
			born.Records = set.eras.current
		}
		set.Shared.Stash.Apply(handover.Put(set.key(handover.Rewritten, seg.Base), savedRewritten{Latest: born, Before: before}))
	}
	set.lifetimeOf(seg).born = born
}

// rewrittenIn returns the births of the last two segments that were rewritten at base, or zeros if none was.
func (set *Set) rewrittenIn(base int64) savedRewritten {
	saved, _ := handover.Load[savedRewritten](set.Shared.Stash, set.key(handover.Rewritten, base))
	return saved
}

// forgetRewritten deletes the saved birth of a rewritten segment that has left the list, unless the entry
// belongs to a newer segment with the same base by now.
func (set *Set) forgetRewritten(base int64, born birth) {
	if born != (birth{}) && set.rewrittenIn(base).Latest == born {
		set.Shared.Stash.Apply(handover.Delete(set.key(handover.Rewritten, base)))
	}
}

// WhileRemoving runs remove, which takes the partition off the disk. It first ends the partition's eras, so
// that no open file is ever restored onto a new partition with the same name. It undoes that if remove fails.
func (set *Set) WhileRemoving(remove func() error) error {
	set.mu.Lock()
	before := set.eras
	set.eras.announced = before.current + 1
	set.eras.first = before.current + 1
	set.saveEras()
	set.mu.Unlock()

	err := remove()

	set.mu.Lock()
	defer set.mu.Unlock()
	if err != nil {
		set.eras = before
		set.saveEras()
		return err
	}
	for _, seg := range set.All() {
		set.forgetRewritten(seg.Base, set.lifetimeOf(seg).born)
	}
	return nil
}

// LoadEras takes over the eras and the retired segments that the previous process left. Loading must call it
// before it removes any file, since readers may still need some.
func (set *Set) LoadEras() {
	set.mu.Lock()
	defer set.mu.Unlock()
	saved, found := handover.Load[savedEras](set.Shared.Stash, set.key(handover.Eras, 0))
	if !found {
		return
	}
	set.eras = eras{current: saved.Announced, announced: saved.Announced, first: saved.First}
	set.startMoves = nil
	if saved.Announced == saved.First { // Whatever else was saved is about a removed partition with the same name.
		return
	}
	set.expiredBefore.Store(saved.ExpiredBefore)
	set.startMoves = saved.StartMoves
	clear(set.retired)
	for _, key := range set.Shared.retiredKeys[set.Dir.Name] {
		if seg := set.loadRetired(key); seg != nil {
			set.retired[seg] = true
		} else {
			set.Shared.Stash.Apply(handover.Delete(key))
		}
	}
}

// loadRetired returns a retired segment that the previous process saved, or nil if its files are not there. The caller holds mu.
func (set *Set) loadRetired(key handover.Key) *segment.Segment {
	saved, found := handover.Load[savedRetired](set.Shared.Stash, key)
	if !found {
		return nil
	}
	seg := segment.Restore(set.Dir, saved.Segment)
	if seg == nil {
		return nil
	}
	if saved.Cause == Compacted { // Such a segment's delay counts from its last read. That time is not saved, so the delay starts again.
		saved.IdleSince = set.Dir.Clock.Now()
	}
	set.lifetimeOf(seg).born = saved.Born
	set.markRetired(seg, saved.RemovedIn, saved.Cause, saved.IdleSince)
	return seg
}

// Dismiss removes a segment that an unfinished deletion or swap has left on the disk, and whose offsets
// reach up to end. If the previous process's open files are being restored, it is kept for them as a retired segment.
func (set *Set) Dismiss(seg *segment.Segment, end int64, cause Cause) error {
	seg.StretchTo(end)
	if !set.Shared.Stash.Resuming() || !set.endsItsTransactions(seg) {
		err := removeDescriptions(seg, cause)
		return errors.Join(err, seg.Free())
	}
	set.mu.Lock()
	rewritten := set.rewrittenIn(seg.Base)
	life := set.lifetimeOf(seg)
	life.born = rewritten.Latest
	if life.born.Batches == set.eras.current { // That era belongs to the segment which replaces this one.
		life.born = rewritten.Before
	}
	set.markRetired(seg, set.eras.current, cause, set.Dir.Clock.Now())
	set.mu.Unlock()
	return set.Retire([]*segment.Segment{seg})
}

// endsItsTransactions reports whether seg has the markers of all its transactions. If not, it is unsafe to read
// once it has left the list: the later marker may be gone, and aborted records would then pass for committed.
func (set *Set) endsItsTransactions(seg *segment.Segment) bool {
	if !set.Dir.MayHaveTransactions() {
		return true
	}
	_, err := seg.Describe(context.Background())
	return err == nil && len(seg.LeftOpen()) == 0
}

// IsRetiredFile reports whether a *.deleted file in the directory is still kept for readers, so that loading must not remove it.
func (set *Set) IsRetiredFile(name string) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	for seg := range set.retired {
		if seg.OwnsFile(name) {
			return true
		}
	}
	return false
}

// FinishLoading restores the birth of each rewritten segment, and starts the timer that frees the retired ones.
// Loading calls it last, once the segments and the start offset are known.
func (set *Set) FinishLoading() {
	if set.eras.current == set.eras.first {
		return
	}
	set.mu.Lock()
	for _, seg := range set.All() {
		if born := set.rewrittenIn(seg.Base).Latest; born != (birth{}) {
			set.lifetimeOf(seg).born = born
		}
	}
	// The previous process may have moved the start on the disk, and died before it saved that move. If it
	// did save it, this repeats the move, which does no harm.
	set.startMoves = append(set.startMoves, startMove{set.Start(), set.Dir.Clock.Now()})
	set.mu.Unlock()
	set.Reap()
}

// Restore opens the hold on the offsets [from, to), with the segments that were in the list in a given era.
// It is for a file that was opened in an earlier process. Offsets whose segment has been freed fail when they are read.
func (h *Hold) Restore(set *Set, from, to, era int64) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	if era < set.eras.first {
		return fault.Of(ErrRemoved, "partition %s was removed", set.Dir.Name)
	}
	h.open(set, from, to)
	if era == set.eras.current && from >= h.segments[0].Base {
		return nil
	}
	h.era.Store(era)
	h.segments = h.segmentsOfEra(era, from, to)
	if h.OneSegment {
		h.segments = h.segments[:1:1]
	}
	h.noteRetired(slices.DeleteFunc(slices.Clone(h.segments), func(s *segment.Segment) bool { return !s.IsRetired() || s.IsFreed() }))
	return nil
}

// segmentsOfEra returns the segments that covered the offsets [from, to) in an era, with a placeholder for
// any that have been freed. The caller holds set.mu.
func (h *Hold) segmentsOfEra(era, from, to int64) (covering []*segment.Segment) {
	set := h.set
	isLater := func(s *segment.Segment) bool {
		born := set.lifetimeOf(s).born
		return born.Records > era || h.Verbatim && born.Batches > era
	}
	members := slices.DeleteFunc(slices.Clone(set.All()), isLater)
	for seg := range set.retired {
		life := set.lifetimeOf(seg)
		hasStandIn := life.cause == Packed && !h.Verbatim // The packed copy is a member in its place.
		if !isLater(seg) && era < life.removedIn && !hasStandIn {
			members = append(members, seg)
		}
	}
	slices.SortFunc(members, segment.ByBase)
	for _, seg := range members {
		end := seg.Limit().Offset
		if end <= from && seg != set.Active() {
			continue
		}
		if seg.Base > from {
			covering = append(covering, segment.StandIn(set.Dir, from, seg.Base))
		}
		covering = append(covering, seg)
		from = end
		if from >= to {
			break
		}
	}
	return covering
}
