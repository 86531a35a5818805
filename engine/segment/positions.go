package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/wait"
)

// positionInterval is the least number of bytes of log between a position index's entries.
const positionInterval = 4096

// mark is a boundary between two batches, with the number of bytes that a format renders before it.
type mark struct {
	Place
	Rendered int64 `json:"rendered"`
}

// positionIndex says how many bytes a format renders before the batches of a segment, so that a file in
// that format has an exact size, and can be read from any byte. It covers the log from begin to end.
// Appends extend it if the format's size follows from the records' lengths. Otherwise the first reader
// that needs more of it does, which is called measuring.
//
// A segment's own position indexes begin at its first byte, and are saved. A private one serves a single
// file, and stays in memory. A file gets one if it starts far past the end of the segment's own, or if it
// shows only the records of some period.
type positionIndex struct {
	seg     *Segment
	format  *format.Format
	begin   Place
	index   *index.Index
	private bool
	// period is the span of time whose records are counted. It is all time, except in a private index.
	period record.Period
	// busy is held by the reader that extends the index, so that others wait and do not measure the same batches.
	busy wait.Semaphore

	// seg.mu guards these two. lastEntry is the position in the index's last entry, or else that of begin.
	end       mark
	lastEntry int64
}

// savedPositions is what a summary keeps of a position index.
type savedPositions struct {
	End       mark         `json:"end"`
	LastEntry int64        `json:"last_entry"`
	Index     index.Digest `json:"index"`
}

// PositionsSuffix returns how the file name of a format's position index ends, such as ".jsonl.pos".
func PositionsSuffix(f *format.Format) string { return "." + f.Name + datadir.PositionSuffix }

func (s *Segment) newPositionIndex(f *format.Format, begin Place) *positionIndex {
	return &positionIndex{
		seg: s, format: f, begin: begin, index: s.newIndex(PositionsSuffix(f), positionLayout),
		period: record.AllTime, busy: wait.NewMutex(), end: mark{Place: begin}, lastEntry: begin.Position,
	}
}

// newPrivateIndex returns a position index that counts only the records of a period from begin on, and is never saved.
func (s *Segment) newPrivateIndex(f *format.Format, period record.Period, begin Place) *positionIndex {
	if period != record.AllTime && f != format.Batches {
		f = f.Within(period) // This format renders other records as no bytes.
	}
	px := s.newPositionIndex(f, begin)
	px.private = true
	px.period = period
	return px
}

// positionIndex prepares the segment, and returns its own position index for a format.
func (s *Segment) positionIndex(ctx context.Context, f *format.Format) (*positionIndex, error) {
	if err := s.Prepare(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	px := s.findPositionIndex(f)
	if px == nil {
		px = s.newPositionIndex(f, s.beginning())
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

// measuredSize returns how many bytes a format renders for the whole segment, without opening a file. It
// reports false if some of the segment has not been measured, or if not all of it lies below offset.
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

// measureTally adds the batch between two places to the position indexes of those formats whose size
// follows from a tally of its records. The caller holds mu.
func (s *Segment) measureTally(from, to Place, tally record.Tally) {
	for _, px := range s.positions {
		if px.format.Size != nil {
			px.add(from, to, px.format.Size(tally))
		}
	}
}

// add extends the index by the batch between two places, which renders as size bytes. It does nothing
// unless the index ends where that batch starts. The caller holds seg.mu.
func (px *positionIndex) add(from, to Place, size int64) {
	if px.end.Position != from.Position {
		return
	}
	interval := int64(positionInterval)
	if px.period != record.AllTime { // One file may keep many such indexes in memory, so they get fewer entries.
		interval = max(interval, px.seg.dateBlockSize())
	}
	if from.Position-px.lastEntry >= interval {
		px.index.Append(index.Entry{px.end.Offset - px.seg.Base, px.end.Position, px.end.Rendered})
		px.lastEntry = from.Position
	}
	px.end = mark{to, px.end.Rendered + size}
}

// ends returns how far the index has been measured, and where the log ends.
func (px *positionIndex) ends() (end mark, segmentEnd Place) {
	px.seg.mu.Lock()
	defer px.seg.mu.Unlock()
	return px.end, px.seg.end
}

// extend measures every batch that starts below offset and is not in the index yet, and returns the index's new end.
func (px *positionIndex) extend(ctx context.Context, offset int64) (mark, error) {
	s := px.seg
	end, limit := px.ends()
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
	end, _ = px.ends()
	var w Walker
	defer w.Release()
	w.start(s, end.Place)
	defer px.scheduleSave(end)
	long := s.NewLongRead("measuring " + px.format.Name)
	for w.at.Offset < offset {
		from := w.at
		if err := long.Step(ctx, from.Position); err != nil {
			return end, err
		}
		size, d, err := px.measureNext(&w, record.NoEnd)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return end, err
		}
		s.mu.Lock()
		px.add(from, w.at, size)
		if d == nil && px.format != format.Batches { // The tally gives the size in other formats too, which spares them a read.
			s.measureTally(from, w.at, w.tally)
		}
		end = px.end
		s.mu.Unlock()
	}
	return end, nil
}

// measureNext returns how many bytes the index counts for the walker's next batch, or for its records below
// offset. Damage is returned apart from other errors.
func (px *positionIndex) measureNext(w *Walker, offset int64) (int64, *DamageError, error) {
	if px.format != format.Batches {
		return w.measureBatch(px.format, offset)
	}
	b, err := w.NextBatch(0, offset)
	if d, ok := errors.AsType[*DamageError](err); ok {
		return 1, d, nil // Damage counts as one byte, so that a reader runs into it.
	}
	if err != nil || !b.HasRecordIn(px.period) {
		return 0, nil, err
	}
	return int64(len(b)), nil, nil
}

// scheduleSave asks for the segment's summary to be saved if the index has grown past before, so that
// the next mount need not measure the same batches.
func (px *positionIndex) scheduleSave(before mark) {
	s := px.seg
	end, limit := px.ends()
	if px.private || end == before {
		return
	}
	if s.IsSealed() && end.Position == limit.Position || end.Position-before.Position >= summaryInterval {
		s.dir.owner.SaveSoon(s)
	} else {
		s.dir.owner.SaveLater(s) // So little would be lost that it is not worth a flush of its own.
	}
}

func (px *positionIndex) entryMark(e index.Entry) mark {
	return mark{Place{e[byPosition], px.seg.Base + e[byOffset]}, e[byRendered]}
}

// floor returns the index's last entry whose column is at most value, or else the index's beginning.
func (px *positionIndex) floor(column int, value int64) (mark, error) {
	split, err := px.seg.search(px.index, column, value+1)
	if err != nil || !split.HasBelow {
		return mark{Place: px.begin}, err
	}
	return px.entryMark(split.Below), nil
}

// locate returns how many bytes are rendered before the record at offset, and the last batch boundary before
// that record. If offset lies in damage, the result is such that a file's reader runs into the damage: it lies
// after the damage if endsRange says that the file ends at offset, and otherwise before its last byte.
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
	w.start(px.seg, from.Place)
	for {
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

// renderedAfter returns how many rendered bytes the index counts up to the end of some damage. The index
// may have been made while those batches were intact, so this counts back from the next entry. The count
// is exact unless more damage lies before that entry.
func (px *positionIndex) renderedAfter(d *DamageError) (rendered int64, exact bool, err error) {
	next, _ := px.ends()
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
	rendered = next.Rendered
	exact = d.to.Position <= next.Position
	for w.at.Position < next.Position {
		size, more, err := px.measureNext(&w, record.NoEnd)
		if err != nil {
			return 0, false, err
		}
		rendered -= size
		exact = exact && more == nil
	}
	return rendered, exact, nil
}
