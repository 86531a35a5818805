package view

import (
	"context"
	"errors"
	"io"
	"sort"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// part is a run of a view's records within one segment. A view that selects no dates has one part for each
// segment.
type part struct {
	segment.Part
	position, size int64 // They count bytes of the view.
	// isFreed means that the part stands for freed segments, so its size must not be worked out again. In
	// a restored view, that size is what the other parts leave of the total.
	isFreed bool
	latest  int64 // No record of a freed part was dated later. A search for a later time can pass it by.
}

// goesOnWith reports whether a run continues the part, so that the two can be one.
func (p part) goesOnWith(seg *segment.Segment, next segment.Run) bool {
	return p.Segment == seg && p.To == next.From && p.Mixed == next.Mixed && !p.isFreed
}

// addParts appends parts for the view's records in a segment with offsets in [from, to), or lengthens the last
// part. It sets their sizes, and leaves their positions to the caller.
func (v *View) addParts(ctx context.Context, parts []part, seg *segment.Segment, from, to int64) ([]part, error) {
	runs, err := seg.RunsOf(ctx, record.Range{From: from, To: to, Period: v.Period})
	if err != nil {
		return nil, err
	}
	for _, r := range runs {
		last := len(parts) - 1
		if last >= 0 && parts[last].goesOnWith(seg, r) {
			parts[last].To = r.To
		} else {
			found, err := seg.NewPart(ctx, v.Rendering, r)
			if err != nil {
				return nil, err
			}
			parts = append(parts, part{Part: found})
			last++
		}
		if parts[last].size, err = parts[last].SizeBefore(ctx, v.Rendering, r.To); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// joinFreedParts makes each run of parts in freed segments one, so that the view's memory follows the
// segments that exist. It does that only when the parts have doubled. The caller holds sizing.
func (v *View) joinFreedParts() {
	if len(v.parts) <= 2*v.joinedAt+1 {
		return
	}
	var joined []part
	for i, p := range v.parts {
		if !p.isFreed && i+1 < len(v.parts) && v.hold.Follow(p.Segment).IsFreed() {
			p.isFreed = true
			p.latest = p.Segment.Known().MaxTime
		}
		if last := len(joined) - 1; last >= 0 && p.isFreed && joined[last].isFreed {
			joined[last].To = p.To
			joined[last].size += p.size
			joined[last].latest = max(joined[last].latest, p.latest)
		} else {
			joined = append(joined, p)
		}
	}
	v.hold.ForgetFreedBefore(v.sizedTo)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.parts = joined
	v.joinedAt = len(joined)
}

// withParts brings the view's parts up to date, and calls use. It does both again if packing gets in the way.
func (v *View) withParts(ctx context.Context, use func() error) error {
	return v.hold.ThroughPacking(func() error {
		if err := v.ensureParts(ctx); err != nil {
			return err
		}
		if err := v.followPackings(ctx); err != nil {
			return err
		}
		return use()
	})
}

// followPackings moves each part whose segment has been packed to the new segment. The records are the same
// there, and so are the part's size and position.
func (v *View) followPackings(ctx context.Context) error {
	packings := v.hold.Set().Packings()
	if v.packings.Load() == packings || v.Verbatim() {
		return nil
	}
	if err := v.sizing.Acquire(ctx); err != nil {
		return err
	}
	defer v.sizing.Unlock()
	for i, old := range v.parts {
		packed := old.Segment.Latest()
		if packed == old.Segment || old.isFreed {
			continue
		}
		moved, err := packed.NewPart(ctx, v.Rendering, old.Run)
		if err != nil && !errors.Is(err, segment.ErrGone) { // A part in a segment that is gone fails when it is read.
			return err
		}
		v.mu.Lock()
		v.parts[i].Part = moved
		v.mu.Unlock()
	}
	v.packings.Store(packings)
	return nil
}

// pieceAt says where to find up to size bytes of the view from a position on. Past the end it returns io.EOF.
func (v *View) pieceAt(position, size int64) (segment.Piece, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := sort.Search(len(v.parts), func(i int) bool { return v.parts[i].position+v.parts[i].size > position })
	if i == len(v.parts) {
		return segment.Piece{}, io.EOF
	}
	p, within := v.parts[i], position-v.parts[i].position
	return p.Piece(within, min(size, p.size-within)), nil
}

// partFrom returns the part that has an offset, or else the next one.
func (v *View) partFrom(offset int64) (_ part, found bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := sort.Search(len(v.parts), func(i int) bool { return v.parts[i].To > offset })
	if i == len(v.parts) {
		return part{}, false
	}
	return v.parts[i], true
}

// PositionOf returns how many bytes of the view come before an offset. Size must have reached that offset.
func (v *View) PositionOf(ctx context.Context, offset int64) (position int64, err error) {
	err = v.withParts(ctx, func() (err error) {
		position, err = v.positionOf(ctx, offset)
		return err
	})
	return position, err
}

func (v *View) positionOf(ctx context.Context, offset int64) (int64, error) {
	size, sizedTo := v.KnownSize()
	if offset > sizedTo {
		return 0, v.hold.Set().ReadError(segment.ErrGone, sizedTo)
	}
	p, found := v.partFrom(offset)
	if !found || offset == sizedTo {
		return size, nil
	}
	if offset <= p.From {
		return p.position, nil
	}
	if p.isFreed {
		return 0, v.hold.Set().ReadError(segment.ErrGone, offset)
	}
	within, err := p.SizeBefore(ctx, v.Rendering, offset)
	return p.position + within, v.hold.Set().ReadError(err, offset)
}

// WalkShown visits the view's records with offsets in [from, to) until visit returns false. Size must have
// reached to. It returns the offset to go on from, also with an error.
func (v *View) WalkShown(ctx context.Context, w *segment.Walker, from, to int64, visit func(*record.Record) (goOn bool)) (int64, error) {
	err := v.withParts(ctx, func() error { return nil })
	for goOn := true; goOn && err == nil && from < to; {
		p, found := v.partFrom(from)
		if !found || p.From >= to {
			return to, nil
		}
		from, err = v.hold.Walk(ctx, w, max(from, p.From), min(to, p.To), func(r *record.Record) bool {
			if v.Period.Has(r.Timestamp) {
				goOn = visit(r)
			}
			return goOn
		})
	}
	return from, err
}

// FirstAt returns the first of the view's offsets in [from, to) whose timestamp is at least the given
// one, or to. If damage could hide it, it returns where the damage starts.
func (v *View) FirstAt(ctx context.Context, timestamp, from, to int64) (first int64, err error) {
	err = v.withParts(ctx, func() (err error) {
		first, err = v.firstAt(ctx, timestamp, from, to)
		return err
	})
	return first, err
}

func (v *View) firstAt(ctx context.Context, timestamp, from, to int64) (int64, error) {
	for {
		p, found := v.partFrom(from)
		if !found || max(from, p.From) >= to {
			return to, nil
		}
		from = max(from, p.From)
		end := min(to, p.To)
		offset, err := v.firstInPart(ctx, p, timestamp, from, end)
		if segment.IsDamage(err) {
			return offset, nil
		}
		if err != nil || offset < end {
			return offset, v.hold.Set().ReadError(err, from)
		}
		from = end
	}
}

func (v *View) firstInPart(ctx context.Context, p part, timestamp, from, to int64) (int64, error) {
	if p.isFreed && p.latest < timestamp {
		return to, nil
	}
	if p.isFreed {
		return to, segment.ErrGone
	}
	if !p.Mixed {
		return p.Segment.FirstDated(ctx, timestamp, from, to, segment.OnlyShown)
	}
	var w segment.Walker
	defer w.Release()
	first := to
	reached, err := v.WalkShown(ctx, &w, from, to, func(r *record.Record) bool {
		if r.Timestamp >= timestamp {
			first = r.Offset
		}
		return first == to
	})
	if err != nil {
		return reached, err
	}
	return first, nil
}
