package segmentset

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
)

// Cause is why a segment leaves the list.
type Cause int

const (
	// Deleted means that the segment's records are gone.
	Deleted Cause = iota
	// Compacted means that a segment with some of its records has taken its place.
	Compacted
	// Packed means that a segment with the same records, in other batches, has taken its place.
	Packed
)

// lifetime says when a segment joined and left the list, and who still needs it. The set's mu guards it.
type lifetime struct {
	born      birth
	removedIn int64 // This is the first era that is without the segment.
	holders   int   // Once the segment is retired, this counts the holds that have it.
	cause     Cause
	idleSince time.Time // The segment's file.delete.delay.ms counts from this time.
}

// startMove is a move of the start offset. Readers that are open can still read the records below Offset
// for file.delete.delay.ms after it.
type startMove struct {
	Offset int64     `cbor:"offset"`
	At     time.Time `cbor:"at"`
}

// lifetimeOf returns a segment's lifetime, and starts one if it has none. For a freed segment it returns a
// blank one and does not keep that, so the map cannot leak. The caller holds mu.
func (set *Set) lifetimeOf(s *segment.Segment) *lifetime {
	life := set.lifetimes[s]
	if life == nil {
		life = new(lifetime)
		if !s.IsFreed() {
			set.lifetimes[s] = life
		}
	}
	return life
}

// markRetired notes that s has left the list as of an era, and starts its delay at the given time. The caller holds mu.
func (set *Set) markRetired(s *segment.Segment, era int64, cause Cause, at time.Time) {
	s.MarkRetired()
	life := set.lifetimeOf(s)
	life.removedIn, life.cause, life.idleSince = era, cause, at
}

// retiredInOrder returns the segments that wait to be freed, oldest first. The caller holds mu.
func (set *Set) retiredInOrder() []*segment.Segment {
	return slices.SortedFunc(maps.Keys(set.retired), segment.ByBase)
}

// isHeld reports whether some hold has the retired segment s, or may have it once the previous process's
// open files are restored. The caller holds mu.
func (set *Set) isHeld(s *segment.Segment) bool {
	return set.lifetimeOf(s).holders > 0 || set.Shared.Stash.Resuming()
}

// isPinned reports whether some hold keeps s even when its delay is over. The caller holds mu.
func (set *Set) isPinned(s *segment.Segment) bool {
	for h := range set.holds {
		if h.Pinned && h.has(s) {
			return true
		}
		if h.midRecordIn != nil && h.Follow(h.midRecordIn) == s && set.lifetimeOf(s).cause != Deleted && !set.hasExpired(s) {
			return true
		}
	}
	return false
}

// hasExpired reports whether all the offsets of s were deleted so long ago that no reader may have them.
func (set *Set) hasExpired(s *segment.Segment) bool { return s.Limit().Offset <= set.ExpiredBefore() }

// HasPinnedHold reports whether a pinned hold is open, so that deleting segments might not free their space.
func (set *Set) HasPinnedHold() bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(set.holds)), func(h *Hold) bool { return h.Pinned })
}

// Retire removes the files of the segments that Replace has taken out, oldest first. Those that a reader
// holds are only renamed, and are freed later. Calls must not overlap.
func (set *Set) Retire(old []*segment.Segment) error {
	var failure error
	for _, seg := range old {
		set.mu.Lock()
		cause := set.lifetimeOf(seg).cause
		set.mu.Unlock()
		failure = errors.Join(failure, removeDescriptions(seg, cause))
		failure = errors.Join(failure, set.freeOrHide(seg))
	}
	set.Reap()
	return failure
}

// removeDescriptions removes the files beside seg that would mislead whatever comes after it.
func removeDescriptions(seg *segment.Segment, cause Cause) error {
	if cause == Packed {
		return seg.RemoveSummary()
	}
	return seg.RemoveDescriptions()
}

func (set *Set) freeOrHide(seg *segment.Segment) error {
	set.mu.Lock()
	held := set.isHeld(seg)
	life := *set.lifetimeOf(seg)
	if !held {
		seg.MarkFreed()
		delete(set.lifetimes, seg)
	}
	set.mu.Unlock()
	defer set.forgetRewritten(seg.Base, life.born)
	if !held {
		return seg.Free()
	}
	err := seg.Hide(func(saved segment.Saved) { set.saveRetired(saved, life) })
	set.mu.Lock()
	defer set.mu.Unlock()
	set.retired[seg] = true
	return err
}

// Reap frees the retired segments that no reader holds or whose delay is over, and sets a timer for the rest.
func (set *Set) Reap() { set.free(set.findExpired) }

// FreeEarly frees the retired segments without waiting for their delay, because space is short. It spares those that are pinned.
func (set *Set) FreeEarly() {
	if set.anyRetired.Load() {
		set.free(func() []*segment.Segment { return slices.DeleteFunc(set.retiredInOrder(), set.isPinned) })
	}
}

// freeUnheld frees segments whose last hold has let go of them. It skips one that Retire is still renaming,
// which Retire then frees itself.
func (set *Set) freeUnheld(segments []*segment.Segment) {
	if len(segments) == 0 {
		return
	}
	set.free(func() []*segment.Segment {
		return slices.DeleteFunc(segments, func(s *segment.Segment) bool { return !set.retired[s] || set.isHeld(s) })
	})
}

// FreeAllRetired frees every retired segment and stops the timer, when the partition is closed or removed.
func (set *Set) FreeAllRetired() {
	set.reaping.Lock()
	defer set.reaping.Unlock()
	retired := set.takeRetired(func() []*segment.Segment {
		set.stopReaper()
		return set.retiredInOrder()
	})
	for _, seg := range retired {
		_ = seg.Free() // If this fails, the next mount removes the files.
	}
}

// free deletes the retired segments that choose returns, unless the partition is closed. It calls choose with mu held.
func (set *Set) free(choose func() []*segment.Segment) {
	set.reaping.Lock()
	defer set.reaping.Unlock()
	if set.Dir.Readable() != nil {
		return
	}
	for _, seg := range set.takeRetired(choose) {
		if err := seg.Free(); err != nil {
			set.Dir.Report(fmt.Errorf("a deleted segment stays on the disk until topicfs next starts: %w", err))
		}
	}
}

// takeRetired calls choose with mu held, and makes the retired segments that it returns unreadable. The
// caller then deletes their files, which would take too long under mu.
func (set *Set) takeRetired(choose func() []*segment.Segment) []*segment.Segment {
	set.mu.Lock()
	defer set.mu.Unlock()
	chosen := choose()
	for _, seg := range chosen {
		delete(set.retired, seg)
		delete(set.lifetimes, seg)
		set.Shared.Stash.Apply(handover.Delete(set.key(handover.Retired, seg.Alias())))
		seg.MarkFreed()
		set.expiries.Add(1)
	}
	set.anyRetired.Store(len(set.retired) > 0)
	return chosen
}

func (set *Set) stopReaper() {
	if set.reaper != nil {
		set.reaper.Stop()
	}
}

// findExpired returns the retired segments that can be freed now, oldest first. It also moves ExpiredBefore
// up to any start offset whose delay is over, and sets the timer for the next delay to end. The caller holds mu.
func (set *Set) findExpired() (expired []*segment.Segment) {
	now := set.Dir.Clock.Now()
	delay := clock.Millis(set.Dir.Settings().FileDeleteDelayMs)
	var soonest time.Duration // This is the shortest time that any delay has left to run, or 0 if none is running.
	isOver := func(since time.Time) bool {
		left := delay - max(0, now.Sub(since))
		if left > 0 && (soonest == 0 || left < soonest) {
			soonest = left
		}
		return left <= 0
	}
	moves := len(set.startMoves)
	hasNoReaders := len(set.holds) == 0 && !set.Shared.Stash.Resuming()
	for len(set.startMoves) > 0 && (hasNoReaders || isOver(set.startMoves[0].At)) {
		set.expiredBefore.Store(max(set.ExpiredBefore(), set.startMoves[0].Offset))
		set.startMoves = set.startMoves[1:]
		set.expiries.Add(1)
	}
	if len(set.startMoves) < moves {
		set.saveEras()
	}
	for seg := range set.retired {
		if set.isHeld(seg) && set.lifetimeOf(seg).cause == Packed && !set.hasExpired(seg) {
			continue // Only a reader of the stored batches holds it, and its records are still in the log.
		}
		// lastNeeded and isPinned go through every hold, so they are asked only once the plain delay is over.
		if !set.isHeld(seg) || isOver(set.lifetimeOf(seg).idleSince) && isOver(set.lastNeeded(seg)) && !set.isPinned(seg) {
			expired = append(expired, seg)
		}
	}
	slices.SortFunc(expired, segment.ByBase)
	set.stopReaper()
	if soonest > 0 { // A pinned segment needs no timer, because closing its hold calls Reap.
		set.reaper = set.Dir.Clock.AfterFunc(soonest, set.Reap)
	}
	return expired
}

// lastNeeded returns the time from which a retired segment's delay counts. If compaction has replaced the
// segment, that is the latest read by any reader who has yet to get past it. The caller holds mu.
func (set *Set) lastNeeded(s *segment.Segment) time.Time {
	for h := range set.holds {
		if h.readBase <= s.Base && h.has(s) {
			h.keepAlive(s)
		}
	}
	return set.lifetimeOf(s).idleSince
}
