package segment

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/wait"
)

// positionInterval is the least number of bytes of log between a position index's entries.
const positionInterval = 4096

// The columns of a position index.
const (
	byOffset = iota // less the segment's base
	byPosition
	byRendered
)

var positionLayout = index.Layout{4, 4, 8}

// mark is a place, and how many bytes a format renders before it.
type mark struct {
	place
	Rendered int64 `json:"rendered"`
}

// positionIndex says how many bytes a format renders before each batch of a segment.
// It covers the log from begin to end. Appends extend it if the format can size records
// from their lengths, and otherwise the first reader that needs more does.
//
// A segment's own position indexes start at its first byte, and are saved. A view that
// starts far past the end of one gets a private one, which is kept in memory. So does a
// part of a view that shows only the records of a period.
type positionIndex struct {
	// These never change once it is shared.
	seg     *Segment
	format  *format.Format
	begin   place
	index   *index.Index
	private bool
	// period is all time, except in a private index. In the batches format, it counts the batches that have
	// a record of the period. Any other format has been made to leave out the other records itself.
	period record.Period
	busy   wait.Semaphore // held by a reader that extends it

	// Guarded by seg.mu.
	end       mark
	lastEntry int64 // the position in the last entry, or of begin
}

type savedPositions struct {
	End       mark         `json:"end"`
	LastEntry int64        `json:"last_entry"`
	Index     index.Extent `json:"index"`
}

func PositionsSuffix(f *format.Format) string { return "." + f.Name + datadir.PositionSuffix }

func (s *Segment) newPositionIndex(f *format.Format, begin place) *positionIndex {
	return &positionIndex{
		seg: s, format: f, begin: begin, period: record.AllTime, busy: wait.NewMutex(), end: mark{place: begin}, lastEntry: begin.Position,
		index: s.newIndex(PositionsSuffix(f), positionLayout),
	}
}

// newPrivateIndex returns a position index for one view, which is never saved.
func (s *Segment) newPrivateIndex(f *format.Format, period record.Period, begin place) *positionIndex {
	if period != record.AllTime && f != format.Batches {
		f = f.Within(period)
	}
	px := s.newPositionIndex(f, begin)
	px.private, px.period = true, period
	return px
}

// positionIndex returns the segment's own position index for a format.
func (s *Segment) positionIndex(ctx context.Context, f *format.Format) (*positionIndex, error) {
	if err := s.Prepare(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	px := s.findPositionIndex(f)
	if px == nil {
		px = s.newPositionIndex(f, place{0, s.Base})
		s.positions = append(s.positions, px)
	}
	return px, nil
}

func (s *Segment) findPositionIndex(f *format.Format) *positionIndex {
	for _, px := range s.positions {
		if px.format == f {
			return px
		}
	}
	return nil
}

// measuredSize returns the rendered size of the whole segment, without opening a file. It
// reports false if some of it is unmeasured, or if it reaches past offset.
func (s *Segment) measuredSize(f *format.Format, offset int64) (int64, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var end mark
	if px := s.findPositionIndex(f); px != nil {
		end = px.end
	} else {
		end = s.sum.Positions[f.Name].End
	}
	return end.Rendered, end.Position == s.end.Position && s.end.Offset <= offset
}

// measureTally adds a batch to the position indexes of the formats that can size records
// from their lengths. The caller holds mu.
func (s *Segment) measureTally(from, to place, tally record.Tally) {
	for _, px := range s.positions {
		if px.format.Size != nil {
			px.add(from, to, px.format.Size(tally))
		}
	}
}

// measureEagerFormats extends to offset end the position indexes that appends keep up to
// date. An append can extend only one that reaches the end of the log.
func (s *Segment) measureEagerFormats(ctx context.Context, end int64) error {
	for _, f := range format.Rendered() {
		if f.Size == nil {
			continue
		}
		px, err := s.positionIndex(ctx, f)
		if err == nil {
			_, err = px.extend(ctx, end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add counts size rendered bytes for the log between two places. It does nothing unless
// the index ends at from. The caller holds seg.mu.
func (px *positionIndex) add(from, to place, size int64) {
	if px.end.Position != from.Position {
		return
	}
	interval := int64(positionInterval)
	if px.period != record.AllTime { // it is in memory, and one view may have many
		interval = max(interval, px.seg.dateBlockSize())
	}
	if from.Position-px.lastEntry >= interval {
		px.index.Append(index.Entry{px.end.Offset - px.seg.Base, px.end.Position, px.end.Rendered})
		px.lastEntry = from.Position
	}
	px.end = mark{to, px.end.Rendered + size}
}

func (px *positionIndex) progress() (end mark, segmentEnd place) {
	px.seg.mu.Lock()
	defer px.seg.mu.Unlock()
	return px.end, px.seg.end
}

// extend measures every batch that starts below offset, and returns the new end.
func (px *positionIndex) extend(ctx context.Context, offset int64) (mark, error) {
	s := px.seg
	end, limit := px.progress()
	if end.Offset >= offset || end.Position >= limit.Position {
		return end, nil
	}
	if err := s.Prepare(ctx); err != nil {
		return end, err
	}
	if err := px.busy.Acquire(ctx); err != nil {
		return end, err
	}
	defer px.busy.Unlock()
	end, _ = px.progress()
	var w Walker
	defer w.Release()
	w.start(s, end.place)
	defer px.scheduleSave(end)
	for long := s.NewLongRead("measuring " + px.format.Name); w.at.Offset < offset; {
		from := w.at
		if err := long.Step(ctx, from.Position); err != nil {
			return end, err
		}
		size, d, err := px.measureNext(&w, math.MaxInt64)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return end, err
		}
		s.mu.Lock()
		px.add(from, w.at, size)
		if d == nil && px.format != format.Batches { // the tally serves other formats too, which then need not read the batch
			s.measureTally(from, w.at, w.tally)
		}
		end = px.end
		s.mu.Unlock()
	}
	return end, nil
}

// measureNext returns how many bytes the walker's next batch counts for, up to an offset.
func (px *positionIndex) measureNext(w *Walker, offset int64) (int64, *DamageError, error) {
	if px.format != format.Batches {
		return w.measureBatch(px.format, offset)
	}
	b, err := w.NextBatch(0, offset)
	if d, ok := errors.AsType[*DamageError](err); ok {
		return 1, d, nil // so that a reader runs into it
	}
	if err != nil || !b.HasRecordIn(px.period) {
		return 0, nil, err
	}
	return int64(len(b)), nil, nil
}

// scheduleSave has the segment's summary saved, if the index has grown since before. A
// view's private index is never saved.
func (px *positionIndex) scheduleSave(before mark) {
	s := px.seg
	end, limit := px.progress()
	if px.private || end == before {
		return
	}
	if s.sealed.Load() && end.Position == limit.Position || end.Position-before.Position >= summaryInterval {
		s.home.owner.SaveSoon(s)
	} else {
		s.home.owner.SaveLater(s) // small enough to wait for the next flush
	}
}

func (px *positionIndex) entryMark(e index.Entry) mark {
	return mark{place{e[byPosition], px.seg.Base + e[byOffset]}, e[byRendered]}
}

// floor returns the last known mark whose column is at most value.
func (px *positionIndex) floor(column int, value int64) (mark, error) {
	split, err := px.seg.search(px.index, column, value+1)
	if err != nil || !split.HasBelow {
		return mark{place: px.begin}, err
	}
	return px.entryMark(split.Below), nil
}

// locate returns how many bytes are rendered before the record at offset, and a mark to
// read on from. If offset lies in damage, a range that starts there begins before the
// damage and one that ends there ends after it, so that its reader gets the error.
func (px *positionIndex) locate(ctx context.Context, offset int64, endsRange bool) (rendered int64, from mark, err error) {
	end, err := px.extend(ctx, offset)
	if err != nil || end.Offset <= offset {
		return end.Rendered, end, err
	}
	if from, err = px.floor(byOffset, offset-px.seg.Base); err != nil {
		return 0, from, err
	}
	var w Walker
	defer w.Release()
	for w.start(px.seg, from.place); ; {
		size, d, err := px.measureNext(&w, offset)
		if errors.Is(err, io.EOF) {
			return from.Rendered, from, nil
		} else if err != nil {
			return 0, from, err
		}
		next := mark{w.at, from.Rendered + size}
		if d != nil {
			if w.at.Offset > offset && !endsRange {
				return next.Rendered - 1, from, nil
			}
			if next.Rendered, _, err = px.renderedAfter(d); err != nil {
				return 0, from, err
			}
		}
		if w.at.Offset > offset {
			return next.Rendered, from, nil
		}
		from = next
	}
}

// renderedAfter returns how many bytes are rendered up to the end of d. The index may have
// been made while those bytes were sound, so this counts back from the next mark. The
// count is exact unless more damage lies on the way.
func (px *positionIndex) renderedAfter(d *DamageError) (rendered int64, exact bool, err error) {
	next, _ := px.progress()
	split, err := px.seg.search(px.index, byPosition, d.to.Position)
	if err != nil {
		return 0, false, err
	}
	if split.HasFrom {
		next = px.entryMark(split.From)
	}
	var w Walker
	defer w.Release()
	w.start(px.seg, d.to)
	rendered, exact = next.Rendered, d.to.Position <= next.Position
	for w.at.Position < next.Position {
		size, more, err := px.measureNext(&w, math.MaxInt64)
		if err != nil {
			return 0, false, err
		}
		rendered, exact = rendered-size, exact && more == nil
	}
	return rendered, exact, nil
}
