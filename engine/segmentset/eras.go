package segmentset

import (
	"context"
	"errors"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/sys/handover"
)

// An era is the time between two changes that take records out of a partition. Each segment
// knows the eras in which it came and went, so one number says which segments a reader has.
// With Options.Stash, this file keeps those facts and the retired segments for the next
// process, which can then give the readers the same bytes.
//
// A change is announced in the stash before it is made on the disk. So whatever the next
// process finds half done belongs to the era that was announced last.

// eras is the part of a segment set that counts them. The set's mu guards it.
type eras struct {
	current   int64
	announced int64 // current, or the one after it
	first     int64 // earlier ones were those of a removed partition with the same name
}

// savedEras is what the next process needs of them.
type savedEras struct {
	Announced     int64       `cbor:"announced,omitempty"`
	First         int64       `cbor:"first,omitempty"`
	ExpiredBefore int64       `cbor:"expired_before,omitempty"`
	StartMoves    []startMove `cbor:"start_moves,omitempty"`
}

// savedRetired is a retired segment and its standing.
type savedRetired struct {
	Segment   segment.Saved `cbor:"segment"`
	AddedIn   int64         `cbor:"added_in,omitempty"`
	RemovedIn int64         `cbor:"removed_in,omitempty"`
	Compacted bool          `cbor:"compacted,omitempty"`
	IdleSince time.Time     `cbor:"idle_since"`
}

// savedRewritten has the last two eras in which compaction made a segment at some base offset. A crash
// may leave both segments on the disk.
type savedRewritten struct {
	Latest int64 `cbor:"latest,omitempty"`
	Before int64 `cbor:"before,omitempty"`
}

func (set *Set) key(kind handover.Kind, id int64) handover.Key {
	return handover.Key{Kind: kind, Name: set.Dir.Name, ID: uint64(id)}
}

// saveEras is called with mu held.
func (set *Set) saveEras() {
	saved := savedEras{set.eras.announced, set.eras.first, set.expiredBefore.Load(), set.startMoves}
	set.Shared.Stash.Apply(handover.Put(set.key(handover.Eras, 0), saved))
}

// AnnounceEra must come before a deletion or a swap is committed on the disk.
func (set *Set) AnnounceEra() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.eras.announced = set.eras.current + 1
	set.saveEras()
}

// NoteRewritten notes that compaction has put seg into the current era.
func (set *Set) NoteRewritten(seg *segment.Segment) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.noteRewrittenLocked(seg)
}

func (set *Set) noteRewrittenLocked(seg *segment.Segment) {
	set.standingOf(seg).addedIn = set.eras.current
	if latest := set.rewrittenIn(seg.Base).Latest; latest != set.eras.current {
		set.Shared.Stash.Apply(handover.Put(set.key(handover.Rewritten, seg.Base), savedRewritten{Latest: set.eras.current, Before: latest}))
	}
}

func (set *Set) rewrittenIn(base int64) savedRewritten {
	saved, _ := handover.Load[savedRewritten](set.Shared.Stash, set.key(handover.Rewritten, base))
	return saved
}

// forgetRewritten drops the note of a segment that has left, unless it is about a later one by now.
func (set *Set) forgetRewritten(base, addedIn int64) {
	if addedIn != 0 && set.rewrittenIn(base).Latest == addedIn {
		set.Shared.Stash.Apply(handover.Delete(set.key(handover.Rewritten, base)))
	}
}

func (set *Set) saveRetired(seg segment.Saved, s standing) {
	set.Shared.Stash.Apply(handover.Put(set.key(handover.Retired, seg.Alias), savedRetired{seg, s.addedIn, s.removedIn, s.compacted, s.idleSince}))
}

// WhileRemoving runs remove, after which no saved view or stream fits a partition of this name.
func (set *Set) WhileRemoving(remove func() error) error {
	change := func(to func(eras) eras) (before eras) {
		set.mu.Lock()
		defer set.mu.Unlock()
		before, set.eras = set.eras, to(set.eras)
		set.saveEras()
		return before
	}
	before := change(func(e eras) eras { return eras{e.current, e.current + 1, e.current + 1} })
	if err := remove(); err != nil {
		change(func(eras) eras { return before })
		return err
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, seg := range set.All() {
		set.forgetRewritten(seg.Base, set.standingOf(seg).addedIn)
	}
	return nil
}

// The rest runs while the partition loads.

// LoadEras takes over what an earlier process left, before any file is removed.
func (set *Set) LoadEras() {
	set.mu.Lock()
	defer set.mu.Unlock()
	saved, found := handover.Load[savedEras](set.Shared.Stash, set.key(handover.Eras, 0))
	if !found {
		return
	}
	set.eras, set.startMoves = eras{saved.Announced, saved.Announced, saved.First}, nil
	if saved.Announced == saved.First { // the rest is about the removed partition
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

func (set *Set) loadRetired(key handover.Key) *segment.Segment {
	saved, found := handover.Load[savedRetired](set.Shared.Stash, key)
	if !found {
		return nil
	}
	seg := segment.Restore(set.Dir, saved.Segment)
	if seg == nil {
		return nil
	}
	if saved.Compacted { // Its delay runs from its last read, which is not saved.
		saved.IdleSince = set.Dir.Clock.Now()
	}
	set.standingOf(seg).addedIn = saved.AddedIn
	set.markRetired(seg, saved.RemovedIn, saved.Compacted, saved.IdleSince)
	return seg
}

// Dismiss takes away a segment that a deletion or a swap has left behind, and that ends at offset
// end. If the process that began that change had readers, they may still need it.
func (set *Set) Dismiss(seg *segment.Segment, end int64, compacted bool) error {
	seg.StretchTo(end)
	if !set.Shared.Stash.Resuming() || !set.needsNoLaterMarker(seg) {
		return errors.Join(seg.RemoveDescriptions(), seg.Free())
	}
	set.mu.Lock()
	rewritten := set.rewrittenIn(seg.Base)
	addedIn := rewritten.Latest
	if addedIn == set.eras.current { // That is the segment which replaces this one.
		addedIn = rewritten.Before
	}
	set.standingOf(seg).addedIn = addedIn
	set.markRetired(seg, set.eras.current, compacted, set.Dir.Clock.Now())
	set.mu.Unlock()
	return set.Retire([]*segment.Segment{seg})
}

// needsNoLaterMarker reports whether seg ends all its transactions itself. Any other marker
// may be gone by now, and without it aborted records could show.
func (set *Set) needsNoLaterMarker(seg *segment.Segment) bool {
	if !set.Dir.MayHaveTransactions() {
		return true
	}
	_, err := seg.Describe(context.Background())
	return err == nil && len(seg.LeftOpen()) == 0
}

// IsRetiredFile reports whether name is one of the files that are kept for readers.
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

// FinishLoading completes loadEras, once the segments and the start are known.
func (set *Set) FinishLoading() {
	if set.eras.current == set.eras.first {
		return
	}
	set.mu.Lock()
	for _, seg := range set.All() {
		if era := set.rewrittenIn(seg.Base).Latest; era != 0 {
			set.standingOf(seg).addedIn = era
		}
	}
	// The start may have moved on the disk alone. If not, this repeats a move, and has no effect.
	set.startMoves = append(set.startMoves, startMove{set.Start(), set.Dir.Clock.Now()})
	set.mu.Unlock()
	set.Reap()
}
