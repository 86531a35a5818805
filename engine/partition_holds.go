package engine

import (
	"slices"
	"sync/atomic"
	"time"
)

// hold is a reader's claim on the run of segments that it goes through. While it is open,
// those that the cleaner removes stay readable for file.delete.delay.ms. A view's hold is
// opened once for each of its readers.
type hold struct {
	// set and pinned never change once take has returned. A pinned hold keeps its
	// segments for as long as it is open, even past the delay.
	set    *segmentSet
	pinned bool
	// oneSegment never changes either. It keeps the hold to the segment where it starts.
	oneSegment bool

	// After take, only a Stream changes these two. It does so under set.mu, and reads them without it.
	to     int64    // the end of its range of offsets
	needed *segment // see keepThroughCompaction

	// era says which segments it has; see partition_eras.go. It is set under set.mu, and read without it.
	era atomic.Int64

	// The rest is guarded by set.mu.
	segments []*segment
	// retired has those of the segments that have left the set, in order. Each counts
	// this hold among its holders.
	retired []*segment
	// readBase is the base of the segment last read, and readAt when that was. They
	// are kept up only while the set has retired segments.
	readBase int64
	readAt   time.Time
}

// take opens the hold at the segment that covers from, and returns the
// partition's revision at that moment.
func (h *hold) take(set *segmentSet, from, to int64) (revision int64, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if err := set.bounds.checkRange(from, to); err != nil {
		return 0, err
	}
	h.set, h.to = set, to
	h.startAt(from)
	set.holds[h]++
	return set.revision.Load(), nil
}

func (h *hold) startAt(offset int64) {
	all := h.set.all()
	h.era.Store(h.set.eras.current)
	h.segments = slices.Clip(all[covering(all, offset) : covering(all, max(offset, h.to-1))+1])
	if h.oneSegment {
		h.segments = h.segments[:1:1]
	}
}

// reopen opens the hold once more. It fails if the cleaner has removed or replaced any of
// its records, from offset from on, while it was closed.
func (h *hold) reopen(from int64) error {
	set := h.set
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.holds[h] == 0 && h.era.Load() != set.eras.current {
		if from < set.bounds.start.Load() || slices.ContainsFunc(h.segments, func(s *segment) bool { return s.retired.Load() }) {
			return errSegmentGone
		}
		h.era.Store(set.eras.current) // it will take in the later segments as they are now
	}
	set.holds[h]++
	return nil
}

func (h *hold) close() {
	set := h.set
	var unheld []*segment
	set.mu.Lock()
	if set.holds[h]--; set.holds[h] <= 0 {
		delete(set.holds, h)
		unheld = h.letGoBefore(NoEnd)
	}
	keptPastDelay := h.pinned || h.needed != nil
	set.mu.Unlock()
	set.freeUnheld(unheld)
	if keptPastDelay {
		set.reapIfAny()
	}
}

// noteRetired is told of segments that are leaving the set, and becomes a holder of those
// that it has. The caller holds set.mu.
func (h *hold) noteRetired(segments []*segment) {
	for _, seg := range segments {
		if h.has(seg) {
			seg.retirement.holders++
			i, _ := slices.BinarySearchFunc(h.retired, seg, byBase)
			h.retired = slices.Insert(h.retired, i, seg)
		}
	}
}

// letGoBefore gives up the retired segments that start below offset, and returns
// those that nobody holds any more. The caller holds set.mu.
func (h *hold) letGoBefore(offset int64) (unheld []*segment) {
	for ; len(h.retired) > 0 && h.retired[0].base < offset; h.retired = h.retired[1:] {
		if h.retired[0].retirement.holders--; h.retired[0].retirement.holders == 0 {
			unheld = append(unheld, h.retired[0])
		}
	}
	return unheld
}

// keepThroughCompaction keeps s past the delay if compaction replaces it, since a stream
// is in the middle of one of its records. nil ends that. It reports false if s is freed already.
func (h *hold) keepThroughCompaction(s *segment) bool {
	if old := h.needed; s != old {
		h.set.mu.Lock()
		h.needed = s
		h.set.mu.Unlock()
		if old != nil && old.retired.Load() {
			h.set.reap()
		}
	}
	return s == nil || !s.freed.Load()
}

// current returns the hold's segments, including any that have been started in its range.
func (h *hold) current() []*segment {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.catchUp()
	return h.segments
}

// catchUp takes in the segments that were started since the last call. The caller holds set.mu.
func (h *hold) catchUp() {
	all, last := h.set.all(), h.segments[len(h.segments)-1]
	if last == all[len(all)-1] || h.oneSegment {
		return
	}
	for _, seg := range all[covering(all, last.base):] {
		if seg.base >= h.to {
			break
		}
		if seg.base > last.base {
			h.segments = append(h.segments, seg)
		}
	}
}

// advanceTo lets go of the segments before offset, and returns the one that covers it.
// If compaction has replaced and freed that one, the hold moves to the current segments.
func (h *hold) advanceTo(offset int64) *segment {
	h.set.mu.Lock()
	h.catchUp()
	h.segments = h.segments[covering(h.segments, offset):]
	unheld := h.letGoBefore(h.segments[0].base)
	if h.segments[0].freed.Load() && offset >= h.set.bounds.start.Load() {
		unheld = append(unheld, h.letGoBefore(NoEnd)...)
		h.startAt(offset)
	}
	first := h.segments[0]
	h.set.mu.Unlock()
	h.set.freeUnheld(unheld)
	return first
}

func (h *hold) has(s *segment) bool { return h.segments[covering(h.segments, s.base)] == s }

// noteRead fails if s is gone. Otherwise it restarts the delay of the segments that
// compaction has replaced and that this reader still needs.
func (h *hold) noteRead(s *segment) error {
	if set := h.set; set.anyRetired.Load() {
		set.mu.Lock()
		defer set.mu.Unlock()
		if s.base > h.readBase {
			// A view's readers share its hold. This one is about to overwrite readBase, so the
			// last read, which may be a slower reader's, is first credited to what lay ahead of it.
			for _, seg := range h.retired[covering(h.retired, h.readBase):] {
				if seg.base >= h.readBase {
					h.keepAlive(seg)
				}
			}
		}
		h.readBase, h.readAt = s.base, set.clock.Now()
		if s.retirement.compacted {
			s.retirement.idleSince = h.readAt
		}
	}
	return s.usable()
}

// keepAlive restarts the delay of s from the hold's last read, if compaction replaced s.
func (h *hold) keepAlive(s *segment) {
	if s.retirement.compacted && h.readAt.After(s.retirement.idleSince) {
		s.retirement.idleSince = h.readAt
	}
}
