package engine

import (
	"context"
	"io"
	"math"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/fault"
	"topicfs/internal/format"
)

// NoEnd, as the end of a range, takes in every record that is yet to come.
const NoEnd = math.MaxInt64

// View is a range of a partition's records, rendered as one file. A byte, once
// in it, keeps its value and its position. It grows until the range is complete.
type View struct {
	hold
	// The fields down to own never change once Partition.View has returned, or a restored view is mapped.
	format   *format.Format
	from     int64
	revision int64 // the partition's, when the view was made

	// The view starts skip bytes into the rendering of its first segment, and no read need
	// begin before anchor. own is its private position index of that segment, or nil.
	skip   int64
	anchor mark
	own    *positionIndex

	// These two are for a restored view. unmapped means that ends has only its whole size, and
	// is cleared under sizing. outdated means that a new view would differ, and is never cleared.
	unmapped, outdated atomic.Bool

	// sizing is held to work out a new size, which can take long. mu guards the rest.
	// Whoever changes that holds both, so the holder of sizing may read it without mu.
	sizing semaphore
	mu     sync.Mutex
	// ends has the view's size up to and including each segment sized so far.
	// Only the last can still grow.
	ends     []int64
	sized    []*segment
	sizedTo  int64 // the offset that ends reaches
	modified time.Time
}

func findFormat(name string) (*format.Format, error) {
	if f := format.Named(name); f != nil {
		return f, nil
	}
	return nil, invalid("%q is no format; use text or one of %q", name, format.Suffixes())
}

// View returns the records with offsets in [from, to), in the named format.
// It may have to read them to measure them; if ctx ends that, the next call goes on.
func (p *Partition) View(ctx context.Context, formatName string, from, to int64) (*View, error) {
	return p.newView(ctx, formatName, from, to, false)
}

func (p *Partition) newView(ctx context.Context, formatName string, from, to int64, oneSegment bool) (*View, error) {
	f, err := findFormat(formatName)
	if err != nil {
		return nil, err
	}
	v := &View{format: f, from: from, sizedTo: from, sizing: newMutex()}
	v.oneSegment = oneSegment
	if v.revision, err = v.take(p.segments, from, to); err != nil {
		return nil, err
	}
	defer v.close()
	head := v.current()[0]
	v.anchor.Offset, v.modified = head.base, head.modTime()
	if from != head.base {
		err = v.findStart(ctx, head)
	}
	if err == nil {
		_, err = v.Size(ctx)
	}
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (v *View) findStart(ctx context.Context, head *segment) error {
	if v.Verbatim() {
		start, _, err := head.locateBatch(ctx, v.from)
		v.skip = start.Position
		return err
	}
	px, err := head.positionIndex(ctx, v.format)
	if err != nil {
		return err
	}
	if end, _ := px.progress(); end.Offset < v.from {
		if px, err = v.choosePositionIndex(ctx, px, end.Position); err != nil {
			return err
		}
	}
	v.skip, v.anchor, err = px.locate(ctx, v.from, false)
	return err
}

// choosePositionIndex gives the view a private position index, if extending the segment's
// would mostly measure records that the view does not show.
func (v *View) choosePositionIndex(ctx context.Context, shared *positionIndex, measured int64) (*positionIndex, error) {
	head := shared.seg
	first, _, err := head.locateBatch(ctx, v.from)
	if err != nil {
		return nil, err
	}
	last, _, err := head.locateBatch(ctx, v.to)
	if err != nil || first.Position-measured <= max(longReadStep, last.Position-first.Position) {
		return shared, err
	}
	v.own = head.newPositionIndex(v.format, first)
	return v.own, nil
}

// Shows reports whether a new view of [from, to) would be the same as this one.
func (v *View) Shows(from, to int64) bool {
	return v.from == from && v.to == to && v.revision == v.set.revision.Load() && !v.outdated.Load() && v.set.readable() == nil
}

// Revision changes whenever bytes that were read from the view may have become stale.
func (v *View) Revision() int64 { return v.set.revision.Load() + v.set.expiries.Load() }

// Modified returns when the last record that Size has counted was written, or later.
func (v *View) Modified() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.modified
}

// Size returns the view's exact size. With an error comes the size as far as it
// is known. A view that the cleaner overtook while no reader had it open stops growing.
func (v *View) Size(ctx context.Context) (int64, error) {
	if err := v.set.readable(); err != nil { // without the error, tail -f would wait for ever
		size, _ := v.knownSize()
		return size, err
	}
	until := min(v.to, v.set.bounds.end())
	if v.oneSegment {
		until = min(until, v.current()[0].limit().Offset)
	}
	if size, sizedTo := v.knownSize(); sizedTo >= until {
		return size, nil
	}
	if v.reopen(v.from) != nil {
		size, _ := v.knownSize()
		return size, nil //nolint:nilerr // an overtaken view just stops growing
	}
	defer v.close()
	err := v.ensureMapped(ctx)
	if err == nil {
		err = v.sizing.acquire(ctx)
	}
	if err == nil {
		err = v.extend(ctx, until)
		v.sizing.unlock()
	}
	size, sizedTo := v.knownSize()
	return size, v.set.readError(err, sizedTo)
}

func (v *View) knownSize() (size, sizedTo int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.startOf(len(v.ends)), v.sizedTo
}

func (v *View) startOf(i int) int64 {
	if i == 0 {
		return 0
	}
	return v.ends[i-1]
}

// extend sizes the segments up to an offset. The caller holds sizing.
func (v *View) extend(ctx context.Context, until int64) error {
	if v.sizedTo >= until {
		return nil
	}
	segments := v.current()
	segments = segments[:covering(segments, until-1)+1]
	from := max(0, len(v.ends)-1)
	ends := make([]int64, 0, len(segments)-from)
	total := v.startOf(from)
	for i := from; i < len(segments); i++ {
		size, err := v.sizeOf(ctx, segments[i], i == 0, until)
		if err != nil {
			return err
		}
		if i < len(v.ends) {
			if err := v.checkSizesUnchanged(segments[i], math.MaxInt64); err != nil {
				return err
			}
		}
		if total += size; i == 0 {
			total -= v.skip
		}
		ends = append(ends, total)
	}
	modified := segments[len(segments)-1].modTime()
	v.mu.Lock()
	defer v.mu.Unlock()
	if from > 0 {
		ends = append(v.ends[:from], ends...)
	}
	v.ends, v.sized, v.sizedTo, v.modified = ends, segments, until, modified
	return nil
}

// sizeOf returns the rendered size of a segment's records below offset until.
func (v *View) sizeOf(ctx context.Context, s *segment, isHead bool, until int64) (int64, error) {
	if v.Verbatim() {
		_, size, err := s.locateBatch(ctx, until)
		return size, err
	}
	if size, known := s.measuredSize(v.format, until); known && (!isHead || v.own == nil) {
		return size, nil
	}
	px, err := v.positionIndexOf(ctx, s, isHead)
	if err != nil {
		return 0, err
	}
	size, _, err := px.locate(ctx, until, true)
	return size, err
}

func (v *View) positionIndexOf(ctx context.Context, s *segment, isHead bool) (*positionIndex, error) {
	if isHead && v.own != nil {
		return v.own, s.prepare(ctx)
	}
	return s.positionIndex(ctx, v.format)
}

// checkSizesUnchanged fails if position in s lies past damage that a rebuild of the indexes
// has met since the view was made. The view's sizes are wrong from there on.
func (v *View) checkSizesUnchanged(s *segment, position int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resizedAt > v.revision && position > s.sum.DamagedAt {
		return fault.Of(errInconsistent, "%s was found damaged after this file was opened; open it again", s.logPath())
	}
	return nil
}

// piece is the part of a view, from some position on, that one segment renders. It is a plain value.
type piece struct {
	seg      *segment
	isHead   bool  // seg is the view's first, which may begin before the view does
	rendered int64 // where it starts in the segment's rendering
	size     int64
}

// pieceAt returns up to size bytes from position, or io.EOF.
func (v *View) pieceAt(position, size int64) (piece, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := sort.Search(len(v.ends), func(i int) bool { return v.ends[i] > position })
	if i == len(v.ends) {
		return piece{}, io.EOF
	}
	p := piece{v.sized[i], i == 0, position - v.startOf(i), min(size, v.ends[i]-position)}
	if p.isHead {
		p.rendered += v.skip
	}
	return p, nil
}

// sizeUpTo sizes the view as far as a position, if it goes that far.
func (v *View) sizeUpTo(ctx context.Context, position int64) error {
	if size, _ := v.knownSize(); size >= position {
		return nil
	}
	_, err := v.Size(ctx)
	return err
}
