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
	seg *segment
	run
	position, size int64 // in the view
	// entry is nil if the part has all records from its segment's first byte on.
	entry *partEntry
	// guessed means that its segment was freed before a restored view had sized it. Its size may then
	// have the bytes of earlier parts too, so it must never be worked out again.
	guessed bool
}

// goesOnWith reports whether a run of a segment can become more of the part.
func (p part) goesOnWith(seg *segment, next run) bool {
	return p.seg == seg && p.to == next.from && p.mixed == next.mixed && !p.guessed
}

// partEntry says where in its segment's rendering a part starts. It never changes.
type partEntry struct {
	skip   int64          // rendered bytes before the part
	anchor mark           // no read need begin before it
	own    *positionIndex // the private position index that those two count by, or nil
}

func (p part) skip() int64 {
	if p.entry == nil {
		return 0
	}
	return p.entry.skip
}

func (p part) ownIndex() *positionIndex {
	if p.entry == nil {
		return nil
	}
	return p.entry.own
}

// addParts adds what a segment has of the view's offsets [from, to). The last part may grow by that.
// It gives the parts their sizes, but not their positions.
func (v *View) addParts(ctx context.Context, parts []part, seg *segment, from, to int64) ([]part, error) {
	runs, err := seg.runsOf(ctx, Range{From: from, To: to, Period: v.period})
	if err != nil {
		return nil, err
	}
	for _, r := range runs {
		last := len(parts) - 1
		if last >= 0 && parts[last].goesOnWith(seg, r) {
			parts[last].to = r.to
		} else {
			entry, err := v.findEntry(ctx, seg, r)
			if err != nil {
				return nil, err
			}
			parts = append(parts, part{seg: seg, run: r, entry: entry})
			last++
		}
		if parts[last].size, err = v.sizeBefore(ctx, parts[last], r.to); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func (v *View) findEntry(ctx context.Context, seg *segment, r run) (_ *partEntry, err error) {
	if r.from == seg.base && !r.mixed {
		return nil, nil
	}
	var entry partEntry
	if r.mixed || v.Verbatim() {
		first, _, err := seg.locateBatch(ctx, r.from)
		if err != nil {
			return nil, err
		}
		if !r.mixed {
			return &partEntry{skip: first.Position}, nil
		}
		entry.own = seg.newPrivateIndex(v.format, v.period, first)
		entry.anchor.place = first
		if v.Verbatim() { // the first batch counts whole
			return &entry, nil
		}
	} else if entry.own, err = v.privateIndexIfFar(ctx, seg, r); err != nil {
		return nil, err
	}
	px, err := v.positionIndexOf(ctx, part{seg: seg, entry: &entry})
	if err != nil {
		return nil, err
	}
	entry.skip, entry.anchor, err = px.locate(ctx, r.from, false)
	return &entry, err
}

// privateIndexIfFar returns a private position index for a run, if extending the segment's would
// mostly measure records that the view does not show. Otherwise it returns nil.
func (v *View) privateIndexIfFar(ctx context.Context, seg *segment, r run) (*positionIndex, error) {
	shared, err := seg.positionIndex(ctx, v.format)
	if err != nil {
		return nil, err
	}
	measured, _ := shared.progress()
	if measured.Offset >= r.from {
		return nil, nil
	}
	first, _, err := seg.locateBatch(ctx, r.from)
	if err != nil {
		return nil, err
	}
	last, _, err := seg.locateBatch(ctx, r.to)
	if err != nil || first.Position-measured.Position <= max(longReadStep, last.Position-first.Position) {
		return nil, err
	}
	return seg.newPrivateIndex(v.format, record.AllTime, first), nil
}

// sizeBefore returns the size of a part's records below an offset.
func (v *View) sizeBefore(ctx context.Context, p part, offset int64) (int64, error) {
	if v.Verbatim() && !p.mixed {
		_, end, err := p.seg.locateBatch(ctx, offset)
		return end - p.skip(), err
	}
	if size, known := p.seg.measuredSize(v.format, offset); known && p.ownIndex() == nil {
		return size - p.skip(), nil
	}
	px, err := v.positionIndexOf(ctx, p)
	if err != nil {
		return 0, err
	}
	size, _, err := px.locate(ctx, offset, true)
	return size - p.skip(), err
}

func (v *View) positionIndexOf(ctx context.Context, p part) (*positionIndex, error) {
	if own := p.ownIndex(); own != nil {
		return own, p.seg.prepare(ctx)
	}
	return p.seg.positionIndex(ctx, v.format)
}

// piece is some bytes of one part. It is a plain value.
type piece struct {
	part     part
	rendered int64 // where they start in the segment's rendering
	size     int64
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
	return piece{part: p, rendered: p.skip() + within, size: min(size, p.size-within)}, nil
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
		return 0, v.set.readError(errSegmentGone, sizedTo)
	}
	p, found := v.partFrom(offset)
	if !found || offset == sizedTo {
		return size, nil
	} else if offset <= p.from {
		return p.position, nil
	}
	within, err := v.sizeBefore(ctx, p, offset)
	return p.position + within, v.set.readError(err, offset)
}

// walkShown visits the view's records with offsets in [from, to), which it has sized, until visit
// returns false. It returns the offset to go on from, also with an error.
func (v *View) walkShown(ctx context.Context, w *walker, from, to int64, visit func(*Record) (goOn bool)) (int64, error) {
	err := v.ensureMapped(ctx)
	for goOn := true; goOn && err == nil && from < to; {
		p, found := v.partFrom(from)
		if !found || p.from >= to {
			return to, nil
		}
		from, err = v.walk(ctx, w, max(from, p.from), min(to, p.to), func(r *Record) bool {
			if v.period.Has(r.Timestamp) {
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
			return offset, v.set.readError(err, from)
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
	reached, err := v.walkShown(ctx, &w, from, to, func(r *Record) bool {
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
