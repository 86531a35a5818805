package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/fnv"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// SegmentID names a segment's retained records. It is a plain value.
type SegmentID struct {
	Base int64
	// Version changes if a byte of their rendering changes or moves. It is the same in every process.
	Version uint64
}

// SegmentIDs returns those of the segments that have the offset from, or come after it.
func (p *Partition) SegmentIDs(from int64) ([]SegmentID, error) {
	segments, start := p.segments.all(), p.Start()
	var ids []SegmentID
	for _, seg := range segments[covering(segments, max(from, start)):] {
		id, err := seg.id(max(start, seg.base))
		if errors.Is(err, errSegmentGone) {
			return p.SegmentIDs(from)
		} else if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// id rests on the log's file, since whatever rewrites a segment makes a new one.
func (s *segment) id(from int64) (SegmentID, error) {
	if s.fileID.Load() == 0 && s.name.Load().log != "" {
		f, err := s.acquire()
		if err != nil {
			return SegmentID{}, err
		}
		s.fileID.Store(vfs.Identity(f))
		s.file.Release()
	}
	h := fnv.New64a()
	_ = binary.Write(h, binary.BigEndian, []uint64{s.fileID.Load(), uint64(from)}) // cannot fail
	if s.home.readUncommitted {
		_, _ = h.Write([]byte{1})
	}
	return SegmentID{s.base, h.Sum64()}, nil
}

// SegmentView returns a view of the retained records of the segment at base, which grows while that is
// the active one. It returns old, which may be nil, if that is still such a view.
func (p *Partition) SegmentView(ctx context.Context, formatName string, base int64, old *View) (*View, SegmentID, error) {
	for {
		segments, from := p.segments.all(), max(base, p.Start())
		seg := segments[covering(segments, from)]
		if seg.base != base {
			return nil, SegmentID{}, fault.Of(errNoSegment, "no segment starts at offset %d", base)
		}
		v, err := old, p.readable()
		if err == nil && (old == nil || !old.showsSegment(seg, from)) {
			v, err = p.newView(ctx, formatName, Offsets(from, NoEnd), true)
		}
		id, idErr := seg.id(from)
		if err = errors.Join(err, idErr); !seg.retired.Load() && from >= p.Start() || p.readable() != nil {
			return v, id, err
		}
	}
}

func (v *View) showsSegment(seg *segment, from int64) bool {
	return v.from == from && v.current()[0] == seg && !v.outdated.Load() && v.checkSizesUnchanged(seg, NoEnd) == nil
}
