package engine

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/record"
)

// Reader reads a range of records by offset. It belongs to one goroutine at a time.
type Reader struct {
	hold
	next   int64
	walker walker
	placed bool // the walker is at or shortly before next
	closed bool
}

// NewReader starts reading the records with offsets in [from, to). The reader carries on
// through compaction, and fails with an OvertakenError only if retention overtakes it
// by more than file.delete.delay.ms.
func (p *Partition) NewReader(from, to int64) (*Reader, error) { return p.segments.newReader(from, to) }

func (set *segmentSet) newReader(from, to int64) (*Reader, error) {
	r := &Reader{next: from}
	if _, err := r.take(set, from, to); err != nil {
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
	return r.set.readable()
}

// Offset returns where the reader would go on from.
func (r *Reader) Offset() int64 { return r.next }

// Next returns the next record, or io.EOF if there is none for now. Once the
// store is closed or the partition removed, it fails with another error.
func (r *Reader) Next(ctx context.Context) (*Record, error) {
	if err := r.usable(); err != nil {
		return nil, err
	}
	w := &r.walker
	for {
		for w.decoder.Next(&w.record) {
			if w.record.Offset >= r.to {
				r.next = r.to
				return nil, io.EOF
			}
			if w.record.Offset >= r.next {
				if r.next < r.set.expiredBefore.Load() {
					return nil, r.stopAt(errSegmentGone)
				}
				r.next = w.record.Offset + 1
				return &w.record, nil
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
		r.next = max(r.next, min(w.at.Offset, r.to))
	}
	for until := min(r.to, r.set.bounds.end()); r.next < until; {
		b, err := r.tryBatch(ctx, until)
		switch {
		case err == nil:
			return b, nil
		case errors.Is(err, errSegmentGone) && r.next >= r.set.bounds.start.Load():
			r.placed = false
		case !isEnd(err):
			return nil, r.stopAt(err)
		case w.at.Position < w.limit.Position || w.at.Offset >= until:
			r.next = until
		case !w.extendLimit():
			r.leaveSegment(until)
		}
	}
	w.release() // a reader that waits at the end holds no memory
	return nil, io.EOF
}

func (r *Reader) tryBatch(ctx context.Context, until int64) (record.Batch, error) {
	if r.next < r.set.expiredBefore.Load() {
		return nil, errSegmentGone
	}
	if !r.placed {
		if err := r.walker.startNear(ctx, r.advanceTo(r.next), r.next); err != nil {
			return nil, err
		}
		r.placed = true
	}
	if err := r.noteRead(r.walker.seg); err != nil {
		return nil, err
	}
	return r.walker.nextBatch(r.next, until)
}

// leaveSegment moves on from a segment that has no more offsets below until.
func (r *Reader) leaveSegment(until int64) {
	segments := r.current()
	if i := covering(segments, r.walker.seg.base) + 1; i < len(segments) {
		until = min(until, segments[i].base)
	}
	r.next, r.placed = max(r.next, until), false
}

// stopAt returns the caller's error for err. It makes the next call seek again, and so
// meet the same error rather than skip records.
func (r *Reader) stopAt(err error) error {
	r.placed = false
	r.walker.release()
	return r.set.readError(err, r.next)
}
