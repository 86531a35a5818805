package segmentset

import (
	"slices"
	"sync/atomic"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Hold is a reader's claim on the run of segments that it goes through. While it is open,
// those that the cleaner removes stay readable for file.delete.delay.ms. A view's hold is
// opened once for each of its readers.
type Hold struct {
	// set, from and pinned never change once take has returned. A pinned hold keeps its
	// segments for as long as it is open, even past the delay.
	set    *Set
	from   int64
	Pinned bool
	// OneSegment never changes either. It keeps the hold to the segment where it starts.
	OneSegment bool

	// After take, only a Stream changes these two. It does so under set.mu, and reads them without it.
	to     int64            // the end of its range of offsets
	needed *segment.Segment // see keepThroughCompaction

	// era says which segments it has; see partition_eras.go. It is set under set.mu, and read without it.
	era atomic.Int64

	// The rest is guarded by set.mu.
	segments []*segment.Segment
	// retired has those of the segments that have left the set, in order. Each counts
	// this hold among its holders.
	retired []*segment.Segment
	// readBase is the base of the segment last read, and readAt when that was. They
	// are kept up only while the set has retired segments.
	readBase int64
	readAt   time.Time
}

// Take opens the hold on the offsets [from, to), and returns the directory's revision at that moment.
func (h *Hold) Take(set *Set, from, to int64) (revision int64, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if err := set.CheckRange(from, to); err != nil {
		return 0, err
	}
	return h.open(set, from, to), nil
}

// TakeAll is Take from the start, wherever that is at the moment, and with no end.
func (h *Hold) TakeAll(set *Set) (revision int64, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if err := set.Dir.Readable(); err != nil {
		return 0, err
	}
	return h.open(set, set.Start(), record.NoEnd), nil
}

func (h *Hold) open(set *Set, from, to int64) (revision int64) {
	h.set, h.from, h.to = set, from, to
	h.startAt(from)
	set.holds[h]++
	return set.Dir.Revision()
}

// Set returns the set that the hold was taken on.
func (h *Hold) Set() *Set { return h.set }

// From returns the offset at which the hold was taken.
func (h *Hold) From() int64 { return h.from }

// To returns the end of the hold's range. It must not be called beside EndAt.
func (h *Hold) To() int64 { return h.to }

// Era returns what Restore needs to find the same segments.
func (h *Hold) Era() int64 { return h.era.Load() }

// HasRetired reports whether any of the hold's segments has left the set.
func (h *Hold) HasRetired() bool {
	return slices.ContainsFunc(h.Current(), (*segment.Segment).IsRetired)
}

func (h *Hold) startAt(offset int64) {
	all := h.set.All()
	h.era.Store(h.set.eras.current)
	h.segments = slices.Clip(all[segment.Covering(all, offset) : segment.Covering(all, max(offset, h.to-1))+1])
	if h.OneSegment {
		h.segments = h.segments[:1:1]
	}
}

// Reopen opens the hold once more. It fails if the cleaner has removed or replaced any of
// its records while it was closed.
func (h *Hold) Reopen() error {
	set := h.set
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.holds[h] == 0 && h.era.Load() != set.eras.current {
		if h.from < set.Start() || slices.ContainsFunc(h.segments, func(s *segment.Segment) bool { return s.IsRetired() }) {
			return segment.ErrGone
		}
		h.era.Store(set.eras.current) // it will take in the later segments as they are now
	}
	set.holds[h]++
	return nil
}

func (h *Hold) Close() {
	set := h.set
	var unheld []*segment.Segment
	set.mu.Lock()
	if set.holds[h]--; set.holds[h] <= 0 {
		delete(set.holds, h)
		unheld = h.letGoBefore(record.NoEnd)
	}
	keptPastDelay := h.Pinned || h.needed != nil
	set.mu.Unlock()
	set.freeUnheld(unheld)
	if keptPastDelay {
		set.reapIfAny()
	}
}

// noteRetired is told of segments that are leaving the set, and becomes a holder of those
// that it has. The caller holds set.mu.
func (h *Hold) noteRetired(segments []*segment.Segment) {
	for _, seg := range segments {
		if h.has(seg) {
			h.set.standingOf(seg).holders++
			i, _ := slices.BinarySearchFunc(h.retired, seg, segment.ByBase)
			h.retired = slices.Insert(h.retired, i, seg)
		}
	}
}

// letGoBefore gives up the retired segments that start below offset, and returns
// those that nobody holds any more. The caller holds set.mu.
func (h *Hold) letGoBefore(offset int64) (unheld []*segment.Segment) {
	for ; len(h.retired) > 0 && h.retired[0].Base < offset; h.retired = h.retired[1:] {
		if h.set.standingOf(h.retired[0]).holders--; h.set.standingOf(h.retired[0]).holders == 0 {
			unheld = append(unheld, h.retired[0])
		}
	}
	return unheld
}

// KeepThroughCompaction keeps s past the delay if compaction replaces it, since a stream
// is in the middle of one of its records. nil ends that. It reports false if s is freed already.
func (h *Hold) KeepThroughCompaction(s *segment.Segment) bool {
	if old := h.needed; s != old {
		h.set.mu.Lock()
		h.needed = s
		h.set.mu.Unlock()
		if old != nil && old.IsRetired() {
			h.set.Reap()
		}
	}
	return s == nil || !s.IsFreed()
}

// Current returns the hold's segments, including any that have been started in its range.
func (h *Hold) Current() []*segment.Segment {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.catchUp()
	return h.segments
}

// catchUp takes in the segments that were started since the last call. The caller holds set.mu.
func (h *Hold) catchUp() {
	all, last := h.set.All(), h.segments[len(h.segments)-1]
	if last == all[len(all)-1] || h.OneSegment {
		return
	}
	for _, seg := range all[segment.Covering(all, last.Base):] {
		if seg.Base >= h.to {
			break
		}
		if seg.Base > last.Base {
			h.segments = append(h.segments, seg)
		}
	}
}

// AdvanceTo lets go of the segments before offset, and returns the one that covers it.
// If compaction has replaced and freed that one, the hold moves to the current segments.
func (h *Hold) AdvanceTo(offset int64) *segment.Segment {
	h.set.mu.Lock()
	h.catchUp()
	h.segments = h.segments[segment.Covering(h.segments, offset):]
	unheld := h.letGoBefore(h.segments[0].Base)
	if h.segments[0].IsFreed() && offset >= h.set.Start() {
		unheld = append(unheld, h.letGoBefore(record.NoEnd)...)
		h.startAt(offset)
	}
	first := h.segments[0]
	h.set.mu.Unlock()
	h.set.freeUnheld(unheld)
	return first
}

func (h *Hold) has(s *segment.Segment) bool {
	return h.segments[segment.Covering(h.segments, s.Base)] == s
}

// NoteRead fails if s is gone. Otherwise it restarts the delay of the segments that
// compaction has replaced and that this reader still needs.
func (h *Hold) NoteRead(s *segment.Segment) error {
	if set := h.set; set.anyRetired.Load() {
		set.mu.Lock()
		defer set.mu.Unlock()
		if s.Base > h.readBase {
			// A view's readers share its hold. This one is about to overwrite readBase, so the
			// last read, which may be a slower reader's, is first credited to what lay ahead of it.
			for _, seg := range h.retired[segment.Covering(h.retired, h.readBase):] {
				if seg.Base >= h.readBase {
					h.keepAlive(seg)
				}
			}
		}
		h.readBase, h.readAt = s.Base, set.Dir.Clock.Now()
		if h.set.standingOf(s).compacted {
			h.set.standingOf(s).idleSince = h.readAt
		}
	}
	return s.Usable()
}

// keepAlive restarts the delay of s from the hold's last read, if compaction replaced s.
func (h *Hold) keepAlive(s *segment.Segment) {
	if h.set.standingOf(s).compacted && h.readAt.After(h.set.standingOf(s).idleSince) {
		h.set.standingOf(s).idleSince = h.readAt
	}
}

// Restore opens the hold on the segments that a reader from an earlier era has. Where those
// have been freed, it gets stand-ins that are freed too.
func (h *Hold) Restore(set *Set, from, to, era int64) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	if era < set.eras.first {
		return fault.Of(ErrRemoved, "partition %s was removed", set.Dir.Name)
	}
	h.set, h.from, h.to = set, from, to
	if h.startAt(from); era != set.eras.current || from < h.segments[0].Base {
		h.era.Store(era)
		if h.segments = set.segmentsOfEra(era, from, to); h.OneSegment {
			h.segments = h.segments[:1:1]
		}
		h.noteRetired(slices.DeleteFunc(slices.Clone(h.segments), func(s *segment.Segment) bool { return !s.IsRetired() || s.IsFreed() }))
	}
	set.holds[h]++
	return nil
}

// segmentsOfEra returns the segments that cover [from, to) for a reader of that era. The caller holds mu.
func (set *Set) segmentsOfEra(era, from, to int64) (run []*segment.Segment) {
	members := slices.DeleteFunc(slices.Clone(set.All()), func(s *segment.Segment) bool { return set.standingOf(s).addedIn > era })
	for seg := range set.retired {
		if s := set.standingOf(seg); s.addedIn <= era && era < s.removedIn {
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
			run = append(run, segment.StandIn(set.Dir, from, seg.Base))
		}
		if run, from = append(run, seg), end; from >= to {
			break
		}
	}
	return run
}

// EndAt takes in the segments up to an offset, and no later ones.
func (h *Hold) EndAt(offset int64) {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.to = offset
	h.catchUp()
}

// Holds is a hold on each of several partitions, which are opened and closed together.
type Holds []*Hold

// Reopen opens each hold once more, or none.
func (holds Holds) Reopen() error {
	for i, h := range holds {
		if err := h.Reopen(); err != nil {
			holds[:i].Close()
			return err
		}
	}
	return nil
}

// Close undoes one opening of each hold.
func (holds Holds) Close() {
	for _, h := range holds {
		h.Close()
	}
}
