package engine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// errReaderClosed comes from any use of a reader after its Close.
var errReaderClosed = fault.New(syscall.EBADF, "the reader is closed: %w", fs.ErrClosed)

// Reader reads a range of records by offset. It belongs to one goroutine at a time.
type Reader struct {
	hold
	next   int64
	period record.Period
	// runs has what may be of the period, from next on and below runsUntil.
	runs      []run
	runsUntil int64

	walker walker
	placed bool // the walker is at or shortly before next
	closed bool
}

// NewReader starts reading a range of records. The reader carries on through compaction, and fails
// with an OvertakenError only if retention overtakes it by more than file.delete.delay.ms.
func NewReader(p *Partition, records record.Range) (*Reader, error) {
	return newReader(p.Set(), records)
}

func newReader(set *segmentSet, records record.Range) (*Reader, error) {
	r := &Reader{next: records.From, period: records.Period}
	if _, err := r.take(set, records.From, records.To); err != nil {
		return nil, err
	}
	return r, nil
}

// Close ends the reading. A second call does nothing.
func (r *Reader) Close() {
	if !r.closed {
		r.closed = true
		r.walker.release()
		r.close()
	}
}

func (r *Reader) usable() error {
	if r.closed {
		return errReaderClosed
	}
	return r.Set().readable()
}

// HideAborted leaves out aborted records even in a store that shows them.
func (r *Reader) HideAborted() { r.walker.committedOnly = true }

// Offset returns where the reader would go on from.
func (r *Reader) Offset() int64 { return r.next }

// Next returns the next record, or io.EOF if there is none for now. Once the
// store is closed or the partition removed, it fails with another error.
func (r *Reader) Next(ctx context.Context) (*record.Record, error) {
	if err := r.usable(); err != nil {
		return nil, err
	}
	w := &r.walker
	for {
		for rec := w.Next(); rec != nil; rec = w.Next() {
			if rec.Offset >= r.To() {
				r.next = r.To()
				return nil, io.EOF
			}
			if rec.Offset >= r.next && r.period.Has(rec.Timestamp) {
				if r.next < r.Set().ExpiredBefore() {
					return nil, r.stopAt(errSegmentGone)
				}
				r.next = rec.Offset + 1
				return rec, nil
			}
		}
		if err := w.undecodable(); err != nil {
			return nil, r.stopAt(err)
		}
		b, err := r.nextBatch(ctx)
		if err != nil {
			return nil, err
		}
		if err := w.decode(b); err != nil {
			return nil, r.stopAt(err)
		}
	}
}

// nextBatch returns the batch that holds the next offset, or the first after it.
func (r *Reader) nextBatch(ctx context.Context) (record.Batch, error) {
	w := &r.walker
	if r.placed {
		r.next = max(r.next, min(w.At().Offset, r.To()))
	}
	for until := min(r.To(), r.Set().End()); r.next < until; {
		b, err := r.tryBatch(ctx, until)
		switch {
		case errors.Is(err, errSkipped):
		case err == nil:
			return b, nil
		case errors.Is(err, errSegmentGone) && r.next >= r.Set().Start():
			r.placed = false
		case !errors.Is(err, io.EOF):
			return nil, r.stopAt(err)
		case w.HasMoreLog() || w.At().Offset >= until:
			r.next = until
		case !w.extendLimit():
			r.leaveSegment(until)
		}
	}
	w.release() // a reader that waits at the end holds no memory
	return nil, io.EOF
}

func (r *Reader) tryBatch(ctx context.Context, until int64) (record.Batch, error) {
	if r.next < r.Set().ExpiredBefore() {
		return nil, errSegmentGone
	}
	if err := r.skipOtherDates(ctx, until); err != nil {
		return nil, err
	}
	if !r.placed {
		if err := r.walker.startNear(ctx, r.advanceTo(r.next), r.next); err != nil {
			return nil, err
		}
		r.placed = true
	}
	if err := r.noteRead(r.walker.Segment()); err != nil {
		return nil, err
	}
	return r.walker.nextBatch(r.next, until)
}

// errSkipped means that the reader has moved on without reading.
var errSkipped = errors.New("offsets were skipped")

// skipOtherDates moves on to the next offset that may be of the period.
func (r *Reader) skipOtherDates(ctx context.Context, until int64) (err error) {
	if r.period == record.AllTime {
		return nil
	}
	if r.next >= r.runsUntil {
		seg := r.advanceTo(r.next)
		r.placed = r.placed && seg == r.walker.Segment()
		until = min(until, seg.limit().Offset)
		if r.runs, err = seg.runsOf(ctx, record.Range{From: r.next, To: until, Period: r.period}); err != nil {
			return err
		}
		r.runsUntil = until
	}
	for len(r.runs) > 0 && r.runs[0].to <= r.next {
		r.runs = r.runs[1:]
	}
	wanted := r.runsUntil
	if len(r.runs) > 0 {
		wanted = r.runs[0].from
	}
	if wanted <= r.next {
		return nil
	}
	r.next, r.placed = min(wanted, r.To()), false
	return errSkipped
}

// nextBatchOfPeriod is nextBatch, but passes over those that have no record of the period.
func (r *Reader) nextBatchOfPeriod(ctx context.Context) (record.Batch, error) {
	for {
		b, err := r.nextBatch(ctx)
		if err != nil || r.period == record.AllTime {
			return b, err
		}
		if inWholeRun := len(r.runs) > 0 && !r.runs[0].mixed && b.LastOffset() < r.runs[0].to; inWholeRun || b.HasRecordIn(r.period) {
			return b, nil
		}
	}
}

// leaveSegment moves on from a segment that has no more offsets below until.
func (r *Reader) leaveSegment(until int64) {
	segments := r.current()
	if i := covering(segments, r.walker.Segment().base) + 1; i < len(segments) {
		until = min(until, segments[i].base)
	}
	r.next, r.placed = max(r.next, until), false
}

// stopAt returns the caller's error for err. It makes the next call seek again, and so
// meet the same error rather than skip records.
func (r *Reader) stopAt(err error) error {
	r.placed = false
	r.walker.release()
	return r.Set().readError(err, r.next)
}
