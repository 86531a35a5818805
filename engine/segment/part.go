package segment

import (
	"context"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Rendering says how records are shown as bytes, and which.
type Rendering struct {
	Format *format.Format
	Period record.Period
}

// Verbatim reports whether the bytes are the segments' own batches.
func (how Rendering) Verbatim() bool { return how.Format == format.Batches }

// Part is a run of one segment's records, as bytes. It is a plain value. It can grow at its end.
type Part struct {
	Segment *Segment
	Run
	// entry is nil if the part has all records from its segment's first byte on.
	entry *partEntry
}

// NewPart finds where a run starts in the segment's rendering.
func (s *Segment) NewPart(ctx context.Context, how Rendering, r Run) (Part, error) {
	entry, err := how.findEntry(ctx, s, r)
	return Part{Segment: s, Run: r, entry: entry}, err
}

// CheckSizes fails if a position of the log lies past damage that a rebuild of the indexes has met since
// the directory had some revision. Sizes that were measured before are wrong from there on.
func (s *Segment) CheckSizes(revision, position int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resizedAt > revision && position > s.sum.DamagedAt {
		return fault.Of(ErrInconsistent, "%s was found damaged after this file was opened; open it again", s.LogPath())
	}
	return nil
}

// partEntry says where in its segment's rendering a part starts. It never changes.
type partEntry struct {
	skip   int64          // rendered bytes before the part
	anchor mark           // no read need begin before it
	own    *positionIndex // the private position index that those two count by, or nil
}

func (p Part) skip() int64 {
	if p.entry == nil {
		return 0
	}
	return p.entry.skip
}

func (p Part) ownIndex() *positionIndex {
	if p.entry == nil {
		return nil
	}
	return p.entry.own
}

func (how Rendering) findEntry(ctx context.Context, seg *Segment, r Run) (_ *partEntry, err error) {
	if r.From == seg.Base && !r.Mixed {
		return nil, nil
	}
	var entry partEntry
	if r.Mixed || how.Verbatim() {
		first, _, err := seg.locateBatch(ctx, r.From)
		if err != nil {
			return nil, err
		}
		if !r.Mixed {
			return &partEntry{skip: first.Position}, nil
		}
		entry.own = seg.newPrivateIndex(how.Format, how.Period, first)
		entry.anchor.place = first
		if how.Verbatim() { // the first batch counts whole
			return &entry, nil
		}
	} else if entry.own, err = how.privateIndexIfFar(ctx, seg, r); err != nil {
		return nil, err
	}
	px, err := how.positionIndexOf(ctx, Part{Segment: seg, entry: &entry})
	if err != nil {
		return nil, err
	}
	entry.skip, entry.anchor, err = px.locate(ctx, r.From, false)
	return &entry, err
}

// privateIndexIfFar returns a private position index for a run, if extending the segment's would
// mostly measure records that the view does not show. Otherwise it returns nil.
func (how Rendering) privateIndexIfFar(ctx context.Context, seg *Segment, r Run) (*positionIndex, error) {
	shared, err := seg.positionIndex(ctx, how.Format)
	if err != nil {
		return nil, err
	}
	measured, _ := shared.progress()
	if measured.Offset >= r.From {
		return nil, nil
	}
	first, _, err := seg.locateBatch(ctx, r.From)
	if err != nil {
		return nil, err
	}
	last, _, err := seg.locateBatch(ctx, r.To)
	if err != nil || first.Position-measured.Position <= max(longReadStep, last.Position-first.Position) {
		return nil, err
	}
	return seg.newPrivateIndex(how.Format, record.AllTime, first), nil
}

// SizeBefore returns the size of a part's records below an offset.
func (p Part) SizeBefore(ctx context.Context, how Rendering, offset int64) (int64, error) {
	if how.Verbatim() && !p.Mixed {
		_, end, err := p.Segment.locateBatch(ctx, offset)
		return end - p.skip(), err
	}
	if size, known := p.Segment.measuredSize(how.Format, offset); known && p.ownIndex() == nil {
		return size - p.skip(), nil
	}
	px, err := how.positionIndexOf(ctx, p)
	if err != nil {
		return 0, err
	}
	size, _, err := px.locate(ctx, offset, true)
	return size - p.skip(), err
}

func (how Rendering) positionIndexOf(ctx context.Context, p Part) (*positionIndex, error) {
	if own := p.ownIndex(); own != nil {
		return own, p.Segment.Prepare(ctx)
	}
	return p.Segment.positionIndex(ctx, how.Format)
}
