package view

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// ErrReaderClosed comes from any use of a reader after its Close.
var ErrReaderClosed = fault.New(syscall.EBADF, "the reader is closed: %w", fs.ErrClosed)

// RecordReader reads a range of records by offset. It belongs to one goroutine at a time.
type RecordReader struct {
	hold   segmentset.Hold
	next   int64
	period record.Period
	// runs lists the offsets in [next, runsUntil) whose records may be dated in the period.
	runs      []segment.Run
	runsUntil int64

	walker segment.Walker
	placed bool // The walker is at the offset next, or shortly before it.
	closed bool
}

// NewRecordReader starts reading a range of records. The reader carries on through compaction, and fails
// with an OvertakenError only if retention overtakes it by more than file.delete.delay.ms.
func NewRecordReader(p *partition.Partition, records record.Range) (*RecordReader, error) {
	return newReader(p.Set(), records, false)
}

// newReader is NewRecordReader. verbatim means that its caller gives out the stored batches.
func newReader(set *segmentset.Set, records record.Range, verbatim bool) (*RecordReader, error) {
	r := &RecordReader{next: records.From, period: records.Period}
	r.hold.Verbatim = verbatim
	if _, err := r.hold.Take(set, records.From, records.To); err != nil {
		return nil, err
	}
	return r, nil
}

// Close ends the reading. A second call does nothing.
func (r *RecordReader) Close() {
	if !r.closed {
		r.closed = true
		r.walker.Release()
		r.hold.Close()
	}
}

func (r *RecordReader) usable() error {
	if r.closed {
		return ErrReaderClosed
	}
	return r.hold.Set().Dir.Readable()
}

// HideAborted leaves out the records of aborted transactions, even if the store reads uncommitted ones.
func (r *RecordReader) HideAborted() { r.walker.CommittedOnly = true }

// Offset returns the offset from which the next call of Next will read.
func (r *RecordReader) Offset() int64 { return r.next }

// Next returns the next record, or io.EOF if there is none for now. Once the
// store is closed or the partition removed, it fails with another error.
func (r *RecordReader) Next(ctx context.Context) (*record.Record, error) {
	if err := r.usable(); err != nil {
		return nil, err
	}
	w := &r.walker
	for {
		for rec := w.Next(); rec != nil; rec = w.Next() {
			if rec.Offset >= r.hold.To() {
				r.next = r.hold.To()
				return nil, io.EOF
			}
			if rec.Offset >= r.next && r.period.Has(rec.Timestamp) {
				if r.next < r.hold.Set().ExpiredBefore() {
					return nil, r.stopAt(segment.ErrGone)
				}
				r.next = rec.Offset + 1
				return rec, nil
			}
		}
		if err := w.Undecodable(); err != nil {
			return nil, r.stopAt(err)
		}
		b, err := r.nextBatch(ctx)
		if err != nil {
			return nil, err
		}
		if err := w.Decode(b); err != nil {
			return nil, r.stopAt(err)
		}
	}
}

// nextBatch returns the batch that holds the next offset, or the first after it.
func (r *RecordReader) nextBatch(ctx context.Context) (record.Batch, error) {
	w := &r.walker
	if r.placed {
		r.next = max(r.next, min(w.At().Offset, r.hold.To()))
	}
	for until := min(r.hold.To(), r.hold.Set().End()); r.next < until; {
		var b record.Batch
		err := r.hold.ThroughPacking(func() (err error) {
			b, err = r.tryBatch(ctx, until)
			return err
		})
		switch {
		case errors.Is(err, errSkipped):
		case err == nil:
			return b, nil
		case errors.Is(err, segment.ErrGone) && r.next >= r.hold.Set().Start():
			r.placed = false
		case !errors.Is(err, io.EOF):
			return nil, r.stopAt(err)
		case w.HasMoreLog() || w.At().Offset >= until:
			r.next = until
		case !w.ExtendLimit():
			r.leaveSegment(until)
		}
	}
	w.Release() // A reader that waits at the end should hold no memory.
	return nil, io.EOF
}

func (r *RecordReader) tryBatch(ctx context.Context, until int64) (record.Batch, error) {
	if r.next < r.hold.Set().ExpiredBefore() {
		return nil, segment.ErrGone
	}
	if err := r.skipOtherDates(ctx, until); err != nil {
		return nil, err
	}
	r.placed = r.placed && !r.isInPackedSegment()
	if !r.placed {
		if err := r.walker.StartNear(ctx, r.hold.AdvanceTo(r.next), r.next); err != nil {
			return nil, err
		}
		r.placed = true
	}
	if err := r.hold.NoteRead(r.walker.Segment()); err != nil {
		return nil, err
	}
	return r.walker.NextBatch(r.next, until)
}

// isInPackedSegment reports whether the walker is in a segment that a packed one has replaced for this reader.
func (r *RecordReader) isInPackedSegment() bool {
	seg := r.walker.Segment()
	return seg != nil && r.hold.Follow(seg) != seg
}

// errSkipped tells nextBatch that the reader has jumped to a later offset, and must try again there.
var errSkipped = errors.New("offsets were skipped")

// skipOtherDates jumps over offsets whose records are known to be dated outside the reader's period.
func (r *RecordReader) skipOtherDates(ctx context.Context, until int64) (err error) {
	if r.period == record.AllTime {
		return nil
	}
	if r.next >= r.runsUntil {
		seg := r.hold.AdvanceTo(r.next)
		r.placed = r.placed && seg == r.walker.Segment()
		until = min(until, seg.Limit().Offset)
		if r.runs, err = seg.RunsOf(ctx, record.Range{From: r.next, To: until, Period: r.period}); err != nil {
			return err
		}
		r.runsUntil = until
	}
	for len(r.runs) > 0 && r.runs[0].To <= r.next {
		r.runs = r.runs[1:]
	}
	wanted := r.runsUntil
	if len(r.runs) > 0 {
		wanted = r.runs[0].From
	}
	if wanted <= r.next {
		return nil
	}
	r.moveTo(min(wanted, r.hold.To()))
	return errSkipped
}

// nextBatchOfPeriod returns the next batch that has a record dated in the reader's period.
func (r *RecordReader) nextBatchOfPeriod(ctx context.Context) (record.Batch, error) {
	for {
		b, err := r.nextBatch(ctx)
		if err != nil || r.period == record.AllTime {
			return b, err
		}
		isKnownToBeInPeriod := len(r.runs) > 0 && !r.runs[0].Mixed && b.LastOffset() < r.runs[0].To
		if isKnownToBeInPeriod || b.HasRecordIn(r.period) {
			return b, nil
		}
	}
}

// leaveSegment moves on from a segment that has no more offsets below until.
func (r *RecordReader) leaveSegment(until int64) {
	segments := r.hold.Current()
	if i := segment.Covering(segments, r.walker.Segment().Base) + 1; i < len(segments) {
		until = min(until, segments[i].Base)
	}
	r.moveTo(max(r.next, until))
}

func (r *RecordReader) moveTo(offset int64) {
	r.next = offset
	r.placed = false
}

// stopAt returns the caller's error for err. It makes the next call seek again, and so
// meet the same error rather than skip records.
func (r *RecordReader) stopAt(err error) error {
	r.placed = false
	r.walker.Release()
	return r.hold.Set().ReadError(err, r.next)
}
