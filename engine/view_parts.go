package engine

import (
	"context"
	"io"
	"sort"

	"topicfs/internal/data/record"
)

// part is a run of a view's records in one segment. A view of all time has one for each segment.
// It is a plain value.
type part struct {
	segmentPart
	position, size int64 // in the view
	// guessed means that its segment was freed before a restored view had sized it. Its size may then
	// have the bytes of earlier parts too, so it must never be worked out again.
	guessed bool
}

// goesOnWith reports whether a run of a segment can become more of the part.
func (p part) goesOnWith(seg *segment, next run) bool {
	return p.seg == seg && p.to == next.from && p.mixed == next.mixed && !p.guessed
}

// addParts adds what a segment has of the view's offsets [from, to). The last part may grow by that.
// It gives the parts their sizes, but not their positions.
func (v *View) addParts(ctx context.Context, parts []part, seg *segment, from, to int64) ([]part, error) {
	runs, err := seg.runsOf(ctx, record.Range{From: from, To: to, Period: v.Period})
	if err != nil {
		return nil, err
	}
	for _, r := range runs {
		last := len(parts) - 1
		if last >= 0 && parts[last].goesOnWith(seg, r) {
			parts[last].to = r.to
		} else {
			found, err := seg.NewPart(ctx, v.Rendering, r)
			if err != nil {
				return nil, err
			}
			parts = append(parts, part{segmentPart: found})
			last++
		}
		if parts[last].size, err = parts[last].sizeBefore(ctx, v.Rendering, r.to); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// pieceAt returns up to size bytes from position, or io.EOF.
func (v *View) pieceAt(position, size int64) (piece, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := sort.Search(len(v.parts), func(i int) bool { return v.parts[i].position+v.parts[i].size > position })
	if i == len(v.parts) {
		return piece{}, io.EOF
	}
	p, within := v.parts[i], position-v.parts[i].position
	return p.Piece(within, min(size, p.size-within)), nil
}

// partFrom returns the part that has an offset, or else the next one.
func (v *View) partFrom(offset int64) (_ part, found bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := sort.Search(len(v.parts), func(i int) bool { return v.parts[i].to > offset })
	if i == len(v.parts) {
		return part{}, false
	}
	return v.parts[i], true
}

// positionOf returns how many bytes of the view come before an offset that it has sized.
func (v *View) positionOf(ctx context.Context, offset int64) (int64, error) {
	if err := v.ensureMapped(ctx); err != nil {
		return 0, err
	}
	size, sizedTo := v.knownSize()
	if offset > sizedTo {
		return 0, v.Set().readError(errSegmentGone, sizedTo)
	}
	p, found := v.partFrom(offset)
	if !found || offset == sizedTo {
		return size, nil
	} else if offset <= p.from {
		return p.position, nil
	}
	within, err := p.sizeBefore(ctx, v.Rendering, offset)
	return p.position + within, v.Set().readError(err, offset)
}

// walkShown visits the view's records with offsets in [from, to), which it has sized, until visit
// returns false. It returns the offset to go on from, also with an error.
func (v *View) walkShown(ctx context.Context, w *walker, from, to int64, visit func(*record.Record) (goOn bool)) (int64, error) {
	err := v.ensureMapped(ctx)
	for goOn := true; goOn && err == nil && from < to; {
		p, found := v.partFrom(from)
		if !found || p.from >= to {
			return to, nil
		}
		from, err = v.walk(ctx, w, max(from, p.from), min(to, p.to), func(r *record.Record) bool {
			if v.Period.Has(r.Timestamp) {
				goOn = visit(r)
			}
			return goOn
		})
	}
	return from, err
}

// firstAt returns the first of the view's offsets in [from, to) whose timestamp is at least the given
// one, or to. If damage could hide it, it returns where the damage starts.
func (v *View) firstAt(ctx context.Context, timestamp, from, to int64) (int64, error) {
	if err := v.ensureMapped(ctx); err != nil {
		return 0, err
	}
	for {
		p, found := v.partFrom(from)
		if !found || max(from, p.from) >= to {
			return to, nil
		}
		from = max(from, p.from)
		end := min(to, p.to)
		offset, err := v.firstInPart(ctx, p, timestamp, from, end)
		if isDamage(err) {
			return offset, nil
		} else if err != nil || offset < end {
			return offset, v.Set().readError(err, from)
		}
		from = end
	}
}

func (v *View) firstInPart(ctx context.Context, p part, timestamp, from, to int64) (int64, error) {
	if !p.mixed {
		return p.seg.firstDated(ctx, timestamp, from, to, onlyShown)
	}
	var w walker
	defer w.release()
	first := to
	reached, err := v.walkShown(ctx, &w, from, to, func(r *record.Record) bool {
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
