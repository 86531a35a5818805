package view

import (
	"context"
	"errors"
	"syscall"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// SegmentIDs identifies the segment that has an offset, and all later segments, as files in a format.
func SegmentIDs(p *partition.Partition, formatName string, from int64) ([]segment.ID, error) {
	f, err := FindFormat(formatName)
	if err != nil {
		return nil, err
	}
	return segmentset.UntilStable(func() (ids []segment.ID, _ error) {
		segments, start := p.Set().All(), p.Start()
		for _, seg := range segments[segment.Covering(segments, max(from, start)):] {
			id, err := seg.ID(f, max(start, seg.Base))
			if err != nil {
				return nil, err
			}
			ids = append(ids, id)
		}
		return ids, nil
	})
}

// OfSegment returns a view of the retained records of the segment that starts at base. The view grows for as
// long as that segment is the active one. If old is still such a view, it is returned again; it may be nil.
func OfSegment(ctx context.Context, p *partition.Partition, formatName string, base int64, old *View) (*View, segment.ID, error) {
	f, err := FindFormat(formatName)
	if err != nil {
		return nil, segment.ID{}, err
	}
	if f == format.Batches {
		p.Set().NoticePackings(base, base+1)
	}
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
		id, err := seg.ID(f, from)
		if !seg.IsRetired() && from >= p.Start() { // The cleaner has not touched it meanwhile.
			return v, id, errors.Join(viewErr, err)
		}
	}
}

func (v *View) showsSegment(seg *segment.Segment, from int64) bool {
	return v.hold.From() == from && v.hold.Current()[0] == seg && !v.outdated.Load() && seg.CheckSizes(v.revision, record.NoEnd) == nil
}
