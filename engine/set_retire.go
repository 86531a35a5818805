package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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

// markRetired notes that s has left the set. The caller holds mu, or is loading the partition.
func (set *segmentSet) markRetired(s *segment, era int64, compacted bool, at time.Time) {
	s.MarkRetired()
	standing := set.standingOf(s)
	standing.removedIn, standing.compacted, standing.idleSince = era, compacted, at
}

func (set *segmentSet) allRetired() []*segment {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.retired))
}

// isHeld reports whether a hold has s, or may have it once the open files are restored. The caller holds mu.
func (set *segmentSet) isHeld(s *segment) bool {
	return set.standingOf(s).holders > 0 || set.stash.Resuming()
}

// retire clears the file names of segments that Replace has taken out, oldest first. It frees those
// that no hold has, and hides the others. Calls must not overlap.
func (set *segmentSet) retire(old []*segment) error {
	var failure error
	for _, seg := range old {
		failure = errors.Join(failure, seg.RemoveDescriptions(), set.freeOrHide(seg))
	}
	set.reap()
	return failure
}

func (set *segmentSet) freeOrHide(seg *segment) error {
	set.mu.Lock()
	held, standing := set.isHeld(seg), *set.standingOf(seg)
	if !held {
		seg.MarkFreed()
		delete(set.standings, seg)
	}
	set.mu.Unlock()
	defer set.forgetRewritten(seg.base, standing.addedIn)
	if !held {
		return seg.free()
	}
	err := seg.Hide(func(saved savedSegment) { set.saveRetired(saved, standing) })
	set.mu.Lock()
	defer set.mu.Unlock()
	set.retired[seg] = true
	return err
}

// isPinned reports whether some hold keeps s past the delay. The caller holds mu.
func (set *segmentSet) isPinned(s *segment) bool {
	for h := range set.holds {
		if h.pinned && h.has(s) || h.needed == s && set.standingOf(s).compacted && set.expiredBefore.Load() < s.limit().Offset {
			return true
		}
	}
	return false
}

func (set *segmentSet) hasPinnedHold() bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(set.holds)), func(h *hold) bool { return h.pinned })
}

// freeEarly frees the retired segments without waiting for their delay, but for those that are pinned.
func (set *segmentSet) freeEarly() {
	if !set.anyRetired.Load() {
		return
	}
	set.free(func() []*segment {
		set.mu.Lock()
		defer set.mu.Unlock()
		segments := slices.DeleteFunc(slices.SortedFunc(maps.Keys(set.retired), byBase), set.isPinned)
		set.forget(segments)
		return segments
	})
}

func (set *segmentSet) reapIfAny() {
	if set.anyRetired.Load() {
		set.reap()
	}
}

// reap frees what is no longer held or whose delay is over, and sets a timer for the rest.
func (set *segmentSet) reap() { set.free(set.takeExpired) }

// freeUnheld frees segments whose last holder has gone. It skips one that retire is
// still renaming, which the reap at the end of retire then frees.
func (set *segmentSet) freeUnheld(segments []*segment) {
	if len(segments) == 0 {
		return
	}
	set.free(func() []*segment {
		set.mu.Lock()
		defer set.mu.Unlock()
		segments = slices.DeleteFunc(segments, func(seg *segment) bool { return !set.retired[seg] || set.isHeld(seg) })
		set.forget(segments)
		return segments
	})
}

// free removes the files of the segments that take returns.
func (set *segmentSet) free(take func() []*segment) {
	set.reaping.Lock()
	defer set.reaping.Unlock()
	if set.readable() != nil {
		return
	}
	for _, seg := range take() {
		if err := seg.free(); err != nil {
			set.report(fmt.Errorf("a deleted segment stays on the disk until the next mount: %w", err))
		}
	}
}

// forget marks retired segments as freed, and drops them from the set. The caller holds mu.
func (set *segmentSet) forget(segments []*segment) {
	for _, seg := range segments {
		delete(set.retired, seg)
		delete(set.standings, seg)
		set.stash.Apply(handover.Delete(set.key(handover.Retired, seg.Alias())))
		seg.MarkFreed()
		set.expiries.Add(1)
	}
	set.anyRetired.Store(len(set.retired) > 0)
}

// takeExpired returns the retired segments that can be freed, and forgets them. It also moves
// expiredBefore past the start's moves whose delay is over, and sets the timer for the rest.
func (set *segmentSet) takeExpired() (expired []*segment) {
	set.mu.Lock()
	defer set.mu.Unlock()
	now, delay := set.clock.Now(), clock.Millis(set.settings().FileDeleteDelayMs)
	soonest, waiting := delay, false
	over := func(since time.Time) bool {
		left := delay - max(0, now.Sub(since))
		if left > 0 {
			soonest, waiting = min(soonest, left), true
		}
		return left <= 0
	}
	moves := len(set.startMoves)
	for len(set.startMoves) > 0 && (len(set.holds) == 0 && !set.stash.Resuming() || over(set.startMoves[0].At)) {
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
	slices.SortFunc(expired, byBase)
	set.forget(expired)
	if set.reaper != nil {
		set.reaper.Stop()
	}
	if waiting { // a pinned segment needs no timer, as closing its hold reaps
		set.reaper = set.clock.AfterFunc(soonest, set.reap)
	}
	return expired
}

// idleSince returns when a retired segment was last in use. One that compaction has
// replaced counts as in use while a reader is still reading towards it. The caller holds mu.
func (set *segmentSet) idleSince(s *segment) time.Time {
	for h := range set.holds {
		if h.readBase <= s.base && h.has(s) {
			h.keepAlive(s)
		}
	}
	return set.standingOf(s).idleSince
}

func (set *segmentSet) freeAllRetired() {
	set.reaping.Lock()
	defer set.reaping.Unlock()
	set.mu.Lock()
	retired := slices.SortedFunc(maps.Keys(set.retired), byBase)
	if set.forget(retired); set.reaper != nil {
		set.reaper.Stop()
	}
	set.mu.Unlock()
	for _, seg := range retired {
		_ = seg.free() // the next Open removes what is left
	}
}
