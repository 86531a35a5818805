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

// A segment that leaves the set is retired: its files move to names that the next
// Open removes, and the holds that have it can still read it. It is freed when no
// hold has it any more, or when file.delete.delay.ms is over.

// startMove is a move of the start offset. Open readers can still read the records below
// Offset until file.delete.delay.ms after it.
type startMove struct {
	Offset int64     `cbor:"offset"`
	At     time.Time `cbor:"at"`
}

// markRetired notes that s has left the set. The caller holds mu.
func (set *Set) markRetired(s *segment.Segment, era int64, compacted bool, at time.Time) {
	s.MarkRetired()
	standing := set.standingOf(s)
	standing.removedIn, standing.compacted, standing.idleSince = era, compacted, at
}

func (set *Set) allRetired() []*segment.Segment {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.retired))
}

// isHeld reports whether a hold has s, or may have it once the open files are restored. The caller holds mu.
func (set *Set) isHeld(s *segment.Segment) bool {
	return set.standingOf(s).holders > 0 || set.Shared.Stash.Resuming()
}

// Retire clears the file names of segments that Replace has taken out, oldest first. It frees those
// that no hold has, and hides the others. Calls must not overlap.
func (set *Set) Retire(old []*segment.Segment) error {
	var failure error
	for _, seg := range old {
		failure = errors.Join(failure, seg.RemoveDescriptions(), set.freeOrHide(seg))
	}
	set.Reap()
	return failure
}

func (set *Set) freeOrHide(seg *segment.Segment) error {
	set.mu.Lock()
	held, standing := set.isHeld(seg), *set.standingOf(seg)
	if !held {
		seg.MarkFreed()
		delete(set.standings, seg)
	}
	set.mu.Unlock()
	defer set.forgetRewritten(seg.Base, standing.addedIn)
	if !held {
		return seg.Free()
	}
	err := seg.Hide(func(saved segment.Saved) { set.saveRetired(saved, standing) })
	set.mu.Lock()
	defer set.mu.Unlock()
	set.retired[seg] = true
	return err
}

// isPinned reports whether some hold keeps s past the delay. The caller holds mu.
func (set *Set) isPinned(s *segment.Segment) bool {
	for h := range set.holds {
		if h.Pinned && h.has(s) || h.needed == s && set.standingOf(s).compacted && set.expiredBefore.Load() < s.Limit().Offset {
			return true
		}
	}
	return false
}

func (set *Set) HasPinnedHold() bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(set.holds)), func(h *Hold) bool { return h.Pinned })
}

// FreeEarly frees the retired segments without waiting for their delay, but for those that are pinned.
func (set *Set) FreeEarly() {
	if !set.anyRetired.Load() {
		return
	}
	set.free(func() []*segment.Segment {
		set.mu.Lock()
		defer set.mu.Unlock()
		segments := slices.DeleteFunc(slices.SortedFunc(maps.Keys(set.retired), segment.ByBase), set.isPinned)
		set.forget(segments)
		return segments
	})
}

func (set *Set) reapIfAny() {
	if set.anyRetired.Load() {
		set.Reap()
	}
}

// Reap frees what is no longer held or whose delay is over, and sets a timer for the rest.
func (set *Set) Reap() { set.free(set.takeExpired) }

// freeUnheld frees segments whose last holder has gone. It skips one that retire is
// still renaming, which the reap at the end of retire then frees.
func (set *Set) freeUnheld(segments []*segment.Segment) {
	if len(segments) == 0 {
		return
	}
	set.free(func() []*segment.Segment {
		set.mu.Lock()
		defer set.mu.Unlock()
		segments = slices.DeleteFunc(segments, func(seg *segment.Segment) bool { return !set.retired[seg] || set.isHeld(seg) })
		set.forget(segments)
		return segments
	})
}

// free removes the files of the segments that take returns.
func (set *Set) free(take func() []*segment.Segment) {
	set.reaping.Lock()
	defer set.reaping.Unlock()
	if set.Dir.Readable() != nil {
		return
	}
	for _, seg := range take() {
		if err := seg.Free(); err != nil {
			set.Dir.Report(fmt.Errorf("a deleted segment stays on the disk until the next mount: %w", err))
		}
	}
}

// forget marks retired segments as freed, and drops them from the set. The caller holds mu.
func (set *Set) forget(segments []*segment.Segment) {
	for _, seg := range segments {
		delete(set.retired, seg)
		delete(set.standings, seg)
		set.Shared.Stash.Apply(handover.Delete(set.key(handover.Retired, seg.Alias())))
		seg.MarkFreed()
		set.expiries.Add(1)
	}
	set.anyRetired.Store(len(set.retired) > 0)
}

// takeExpired returns the retired segments that can be freed, and forgets them. It also moves
// expiredBefore past the start's moves whose delay is over, and sets the timer for the rest.
func (set *Set) takeExpired() (expired []*segment.Segment) {
	set.mu.Lock()
	defer set.mu.Unlock()
	now, delay := set.Dir.Clock.Now(), clock.Millis(set.Dir.Settings().FileDeleteDelayMs)
	soonest, waiting := delay, false
	over := func(since time.Time) bool {
		left := delay - max(0, now.Sub(since))
		if left > 0 {
			soonest, waiting = min(soonest, left), true
		}
		return left <= 0
	}
	moves := len(set.startMoves)
	for len(set.startMoves) > 0 && (len(set.holds) == 0 && !set.Shared.Stash.Resuming() || over(set.startMoves[0].At)) {
		set.expiredBefore.Store(max(set.expiredBefore.Load(), set.startMoves[0].Offset))
		set.startMoves = set.startMoves[1:]
		set.expiries.Add(1)
	}
	if len(set.startMoves) < moves {
		set.saveEras()
	}
	for seg := range set.retired {
		// The last two checks go through every hold, so they come only once the delay is over.
		if !set.isHeld(seg) || over(set.standingOf(seg).idleSince) && over(set.idleSince(seg)) && !set.isPinned(seg) {
			expired = append(expired, seg)
		}
	}
	slices.SortFunc(expired, segment.ByBase)
	set.forget(expired)
	if set.reaper != nil {
		set.reaper.Stop()
	}
	if waiting { // a pinned segment needs no timer, as closing its hold reaps
		set.reaper = set.Dir.Clock.AfterFunc(soonest, set.Reap)
	}
	return expired
}

// idleSince returns when a retired segment was last in use. One that compaction has
// replaced counts as in use while a reader is still reading towards it. The caller holds mu.
func (set *Set) idleSince(s *segment.Segment) time.Time {
	for h := range set.holds {
		if h.readBase <= s.Base && h.has(s) {
			h.keepAlive(s)
		}
	}
	return set.standingOf(s).idleSince
}

func (set *Set) FreeAllRetired() {
	set.reaping.Lock()
	defer set.reaping.Unlock()
	set.mu.Lock()
	retired := slices.SortedFunc(maps.Keys(set.retired), segment.ByBase)
	if set.forget(retired); set.reaper != nil {
		set.reaper.Stop()
	}
	set.mu.Unlock()
	for _, seg := range retired {
		_ = seg.Free() // the next Open removes what is left
	}
}
