package segmentset

import (
	"errors"
	"slices"
	"syscall"

	"topicfs/engine/segment"
)

// Follow returns the segment in which the hold's reader is to find the records of s. That is s itself, unless
// it has been packed and the hold is not verbatim.
func (h *Hold) Follow(s *segment.Segment) *segment.Segment {
	if h.Verbatim {
		return s
	}
	return s.Latest()
}

// followPackings puts packed segments in the place of those that they have replaced. The caller holds set.mu.
func (h *Hold) followPackings() {
	if h.packings == h.set.Packings() || h.Verbatim {
		return
	}
	h.packings = h.set.Packings()
	h.segments = slices.Clone(h.segments) // Readers may be using the old slice.
	for i, seg := range h.segments {
		h.segments[i] = seg.Latest()
	}
}

// NoticePackings brings a read-only partition up to date with its owner's packing of the offsets [from, to). A
// reader of the stored batches cannot move to a packed copy later, so it must not start on a log that is gone.
func (set *Set) NoticePackings(from, to int64) {
	if !set.Dir.ReadOnly {
		return
	}
	all := set.All()
	for _, seg := range all[segment.Covering(all, from) : segment.Covering(all, max(from, to-1))+1] {
		seg.NoticePacking()
	}
}

// ThroughPacking calls read, and calls it again if it may have failed only because packing freed a segment under
// it. read must get its segments anew each time.
func (h *Hold) ThroughPacking(read func() error) error {
	for {
		before := h.set.Packings()
		err := read()
		if err == nil || h.set.Packings() == before || !errors.Is(err, syscall.ESTALE) {
			return err
		}
	}
}
