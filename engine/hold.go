package engine

import (
	"slices"
	"syscall"
	"time"

	"topicfs/internal/fault"
)

// errRemoved is what a segment gives once the cleaner's delay is over.
var errRemoved = fault.New(syscall.ESTALE, "the records were removed by the cleaner")

// hold is the run of segments that a view or a reader goes through. While it is
// open, those that the cleaner removes stay readable for a time.
type hold struct {
	p  *Partition
	to int64
	// pinned keeps the segments for as long as the hold is open, whatever the delay.
	pinned bool

	// Guarded by p.listing.
	segments []*segment
	// retired has those of them that have left the partition, in order. Each counts
	// this hold among its holders.
	retired []*segment
	// needed is a segment that stays even if compaction's delay runs out. Only the
	// hold's own goroutine changes it.
	needed *segment
	// readBase is the segment last read, and readAt when. They are kept only while
	// the partition has retired segments.
	readBase int64
	readAt   time.Time
}

// take opens the hold at the segment that covers from, and returns the
// partition's revision at that moment.
func (h *hold) take(p *Partition, from, to int64) (revision int64, err error) {
	p.listing.Lock()
	defer p.listing.Unlock()
	if err := p.checkRange(from, to); err != nil {
		return 0, err
	}
	h.p, h.to = p, to
	h.startAt(from)
	p.holds[h]++
	return p.revision.Load(), nil
}

func (h *hold) startAt(offset int64) {
	all := h.p.segments()
	h.segments = slices.Clip(all[holding(all, offset) : holding(all, max(offset, h.to-1))+1])
}

// reopen opens the hold once more, unless the cleaner has taken something of it
// while it was closed.
func (h *hold) reopen(from, revision int64) error {
	p := h.p
	p.listing.Lock()
	defer p.listing.Unlock()
	if p.holds[h] == 0 && revision != p.revision.Load() &&
		(from < p.Start() || slices.ContainsFunc(h.segments, func(s *segment) bool { return s.retired.Load() })) {
		return errRemoved
	}
	p.holds[h]++
	return nil
}

func (h *hold) close() {
	p := h.p
	var unheld []*segment
	p.listing.Lock()
	if p.holds[h]--; p.holds[h] <= 0 {
		delete(p.holds, h)
		unheld = h.letGoBefore(NoEnd)
	}
	keptPastDelay := h.pinned || h.needed != nil
	p.listing.Unlock()
	p.freeUnheld(unheld)
	if keptPastDelay {
		p.reapIfAny()
	}
}

// noteRetired counts the hold among the holders of those of the segments that it has.
func (h *hold) noteRetired(segments []*segment) {
	for _, seg := range segments {
		if h.has(seg) {
			seg.holders++
			i, _ := slices.BinarySearchFunc(h.retired, seg, byBase)
			h.retired = slices.Insert(h.retired, i, seg)
		}
	}
}

// letGoBefore gives up the retired segments that start below offset, and returns
// those that nobody holds any more.
func (h *hold) letGoBefore(offset int64) (unheld []*segment) {
	for ; len(h.retired) > 0 && h.retired[0].base < offset; h.retired = h.retired[1:] {
		if h.retired[0].holders--; h.retired[0].holders == 0 {
			unheld = append(unheld, h.retired[0])
		}
	}
	return unheld
}

// keepThroughCompaction makes s, which may be nil, the needed segment. It reports
// false if s is gone already.
func (h *hold) keepThroughCompaction(s *segment) bool {
	if old := h.needed; s != old {
		h.p.listing.Lock()
		h.needed = s
		h.p.listing.Unlock()
		if old != nil && old.retired.Load() {
			h.p.reap()
		}
	}
	return s == nil || !s.freed.Load()
}

// current returns the segments, with those that were started since.
func (h *hold) current() []*segment {
	h.p.listing.Lock()
	defer h.p.listing.Unlock()
	h.adopt()
	return h.segments
}

func (h *hold) adopt() {
	all, last := h.p.segments(), h.segments[len(h.segments)-1]
	if last == all[len(all)-1] {
		return
	}
	for _, seg := range all[holding(all, last.base):] {
		if seg.base >= h.to {
			break
		}
		if seg.base > last.base {
			h.segments = append(h.segments, seg)
		}
	}
}

// advanceTo lets go of the segments before offset, and returns the one that covers it.
// If compaction's delay is over for that one, it goes on in today's segments.
func (h *hold) advanceTo(offset int64) *segment {
	h.p.listing.Lock()
	h.adopt()
	h.segments = h.segments[holding(h.segments, offset):]
	unheld := h.letGoBefore(h.segments[0].base)
	if h.segments[0].freed.Load() && offset >= h.p.Start() {
		unheld = append(unheld, h.letGoBefore(NoEnd)...)
		h.startAt(offset)
	}
	first := h.segments[0]
	h.p.listing.Unlock()
	h.p.freeUnheld(unheld)
	return first
}

func (h *hold) has(s *segment) bool { return h.segments[holding(h.segments, s.base)] == s }

// noteRead fails if s is gone, and otherwise keeps what compaction has replaced alive.
func (h *hold) noteRead(s *segment) error {
	if p := h.p; p.anyRetired.Load() {
		p.listing.Lock()
		defer p.listing.Unlock()
		if s.base > h.readBase {
			// A view's readers share its hold, and the last one may still be on its way.
			for _, seg := range h.retired[holding(h.retired, h.readBase):] {
				if seg.base >= h.readBase {
					h.keepAlive(seg)
				}
			}
		}
		h.readBase, h.readAt = s.base, p.store.clock.Now()
		if s.replaced {
			s.idleSince = h.readAt
		}
	}
	return s.usable()
}

// keepAlive counts the hold's last read as one of s, which lay ahead of it.
func (h *hold) keepAlive(s *segment) {
	if s.replaced && h.readAt.After(s.idleSince) {
		s.idleSince = h.readAt
	}
}

// overtaken says where a reader that wanted offset can go on.
func (p *Partition) overtaken(offset int64) error {
	if start := p.Start(); offset < start {
		return fault.New(syscall.ESTALE, "offset %d was deleted while this file was open; go on from @%d", offset, start)
	}
	return fault.New(syscall.ESTALE, "the records were compacted while this file was open and idle; go on from @%d", offset)
}
