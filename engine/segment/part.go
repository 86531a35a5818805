package segment

import (
	"context"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Rendering says how a file shows records: in which format, and from which period of time.
type Rendering struct {
	Format *format.Format
	Period record.Period
}

// Verbatim reports whether the format is "batches", whose bytes are those of the logs and need no rendering.
func (how Rendering) Verbatim() bool { return how.Format == format.Batches }

// Part is the bytes that a file shows for one run of a segment's records. Its To may be raised as the segment grows.
type Part struct {
	Segment *Segment
	Run
	// start is nil for the usual part, which begins at its segment's first byte and leaves no record out.
	start *partStart
}

// partStart says where a part begins among the rendered bytes of its segment. It never changes.
type partStart struct {
	// skip is how many rendered bytes come before the part.
	skip int64
	// anchor is the last batch boundary before the part, so that no read has to start earlier.
	anchor mark
	// private is the position index by which skip and anchor count, or nil if that is the segment's own.
	private *positionIndex
}

func (p Part) skip() int64 {
	if p.start == nil {
		return 0
	}
	return p.start.skip
}

func (p Part) privateIndex() *positionIndex {
	if p.start == nil {
		return nil
	}
	return p.start.private
}

// positionIndex prepares the part's segment, and returns the index by which the part's bytes are counted.
func (p Part) positionIndex(ctx context.Context, f *format.Format) (*positionIndex, error) {
	if private := p.privateIndex(); private != nil {
		return private, p.Segment.Prepare(ctx)
	}
	return p.Segment.positionIndex(ctx, f)
}

// NewPart returns the part for a run of the segment's records. It may have to measure the records before the run.
func (s *Segment) NewPart(ctx context.Context, how Rendering, r Run) (_ Part, err error) {
	p := Part{Segment: s, Run: r}
	if r.From == s.Base && !r.Mixed {
		return p, nil
	}
	p.start = new(partStart)
	if r.Mixed || how.Verbatim() {
		first, _, err := s.locateBatch(ctx, r.From)
		if err != nil {
			return p, err
		}
		if !r.Mixed {
			p.start.skip = first.Position
			return p, nil
		}
		p.start.private = s.newPrivateIndex(how.Format, how.Period, first)
		p.start.anchor.Place = first
		if how.Verbatim() { // Batches are shown whole, so nothing of the first is skipped.
			return p, nil
		}
	} else {
		p.start.private, err = s.privateIndexIfFar(ctx, how.Format, r)
		if err != nil {
			return p, err
		}
	}
	px, err := p.positionIndex(ctx, how.Format)
	if err != nil {
		return p, err
	}
	p.start.skip, p.start.anchor, err = px.locate(ctx, r.From, false)
	return p, err
}

// privateIndexIfFar returns a new position index that begins at a run, if extending the segment's own index
// would mostly measure records before the run. Otherwise it returns nil.
func (s *Segment) privateIndexIfFar(ctx context.Context, f *format.Format, r Run) (*positionIndex, error) {
	own, err := s.positionIndex(ctx, f)
	if err != nil {
		return nil, err
	}
	measured, _ := own.ends()
	if measured.Offset >= r.From {
		return nil, nil
	}
	first, _, err := s.locateBatch(ctx, r.From)
	if err != nil {
		return nil, err
	}
	last, _, err := s.locateBatch(ctx, r.To)
	if err != nil || first.Position-measured.Position <= max(longReadStep, last.Position-first.Position) {
		return nil, err
	}
	return s.newPrivateIndex(f, record.AllTime, first), nil
}

// SizeBefore returns how many bytes the part has for its records below an offset. It measures them if need be.
func (p Part) SizeBefore(ctx context.Context, how Rendering, offset int64) (int64, error) {
	if how.Verbatim() && !p.Mixed {
		_, end, err := p.Segment.locateBatch(ctx, offset)
		return end - p.skip(), err
	}
	if size, known := p.Segment.measuredSize(how.Format, offset); known && p.privateIndex() == nil {
		return size - p.skip(), nil
	}
	px, err := p.positionIndex(ctx, how.Format)
	if err != nil {
		return 0, err
	}
	size, _, err := px.locate(ctx, offset, true)
	return size - p.skip(), err
}

// CheckSizes fails if sizes that were measured at a revision of the directory no longer hold at a position
// of the log. That is so past any damage that a later rebuild of the indexes has found.
func (s *Segment) CheckSizes(revision, position int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resizedAt > revision && position > s.sum.DamagedAt {
		return fault.Of(ErrInconsistent, "%s was found damaged after this file was opened; open it again", s.LogPath())
	}
	return nil
}

// Piece is the bytes of one part that a single read asks for.
type Piece struct {
	part     Part
	rendered int64 // The piece starts at this byte, as the part's position index counts.
	Size     int64
}

// Piece returns size bytes of the part, from a position in it.
func (p Part) Piece(position, size int64) Piece { return Piece{p, p.skip() + position, size} }

// Segment returns the segment that has the piece's records.
func (p Piece) Segment() *Segment { return p.part.Segment }
