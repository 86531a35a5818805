package engine

import "slices"

// hold is the run of segments that a view or a reader goes through.
type hold struct {
	p  *Partition
	to int64
	// segments is guarded by p.listing. It only ever grows at its end.
	segments []*segment
}

// take starts the hold at the segment that covers from, and returns the
// partition's revision at that moment.
func (h *hold) take(p *Partition, from, to int64) (revision int64, err error) {
	p.listing.Lock()
	defer p.listing.Unlock()
	if err := p.checkRange(from, to); err != nil {
		return 0, err
	}
	all := p.segments()
	h.p, h.to = p, to
	h.segments = slices.Clip(all[holding(all, from) : holding(all, max(from, to-1))+1])
	return p.revision.Load(), nil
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
