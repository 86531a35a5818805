package view

import (
	"context"
	"errors"
	"syscall"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// SegmentIDs names the segments that have the offset from, or come after it.
func SegmentIDs(p *partition.Partition, from int64) ([]segment.ID, error) {
	return segmentset.UntilStable(func() (ids []segment.ID, _ error) {
		segments, start := p.Set().All(), p.Start()
		for _, seg := range segments[segment.Covering(segments, max(from, start)):] {
			id, err := seg.ID(max(start, seg.Base))
			if err != nil {
				return nil, err
			}
			ids = append(ids, id)
		}
		return ids, nil
	})
}

// OfSegment returns a view of the retained records of the segment at base, which grows while that is
// the active one. It returns old, which may be nil, if that is still such a view.
func OfSegment(ctx context.Context, p *partition.Partition, formatName string, base int64, old *View) (*View, segment.ID, error) {
	for {
		if err := p.Dir().Readable(); err != nil {
			return nil, segment.ID{}, err
		}
		segments, from := p.Set().All(), max(base, p.Start())
		seg := segments[segment.Covering(segments, from)]
		if seg.Base != base {
			return nil, segment.ID{}, fault.New(syscall.ENOENT, "no segment starts at offset %d", base)
		}
		v := old
		var viewErr error
		if old == nil || !old.showsSegment(seg, from) {
			v, viewErr = newView(ctx, p, formatName, record.Offsets(from, record.NoEnd), true)
		}
		id, err := seg.ID(from)
		if isUnchanged := !seg.IsRetired() && from >= p.Start(); isUnchanged {
			return v, id, errors.Join(viewErr, err)
		}
	}
}

func (v *View) showsSegment(seg *segment.Segment, from int64) bool {
	return v.hold.From() == from && v.hold.Current()[0] == seg && !v.outdated.Load() && seg.CheckSizes(v.revision, record.NoEnd) == nil
}
