package engine

import (
	"context"
	"errors"
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// SegmentIDs names the segments that have the offset from, or come after it.
func SegmentIDs(p *Partition, from int64) ([]SegmentID, error) {
	return untilStable(func() (ids []SegmentID, _ error) {
		segments, start := p.Set().all(), p.Start()
		for _, seg := range segments[covering(segments, max(from, start)):] {
			id, err := seg.id(max(start, seg.base))
			if err != nil {
				return nil, err
			}
			ids = append(ids, id)
		}
		return ids, nil
	})
}

// SegmentView returns a view of the retained records of the segment at base, which grows while that is
// the active one. It returns old, which may be nil, if that is still such a view.
func SegmentView(ctx context.Context, p *Partition, formatName string, base int64, old *View) (*View, SegmentID, error) {
	for {
		if err := p.Dir().readable(); err != nil {
			return nil, SegmentID{}, err
		}
		segments, from := p.Set().all(), max(base, p.Start())
		seg := segments[covering(segments, from)]
		if seg.base != base {
			return nil, SegmentID{}, fault.New(syscall.ENOENT, "no segment starts at offset %d", base)
		}
		v := old
		var viewErr error
		if old == nil || !old.showsSegment(seg, from) {
			v, viewErr = newView(ctx, p, formatName, record.Offsets(from, record.NoEnd), true)
		}
		id, err := seg.id(from)
		if isUnchanged := !seg.IsRetired() && from >= p.Start(); isUnchanged {
			return v, id, errors.Join(viewErr, err)
		}
	}
}

func (v *View) showsSegment(seg *segment, from int64) bool {
	return v.From() == from && v.current()[0] == seg && !v.outdated.Load() && seg.CheckSizes(v.revision, record.NoEnd) == nil
}
