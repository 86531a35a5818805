package engine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/record"
)

var errReaderClosed = fault.New(syscall.EBADF, "the reader is closed: %w", fs.ErrClosed)

// Reader reads a range of records by offset.
type Reader struct {
	hold
	next   int64
	walker walker
	placed bool // the walker is at or shortly before next
	closed bool
}

// NewReader starts reading the records with offsets in [from, to). It
// carries on through compaction, and fails with ESTALE only if retention overtakes
// it by more than file.delete.delay.ms.
func (p *Partition) NewReader(from, to int64) (*Reader, error) {
	r := &Reader{next: from}
	if _, err := r.take(p, from, to); err != nil {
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
	return r.p.readable()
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
				if r.next < r.p.expiredBefore.Load() {
					return nil, r.stumble(errRemoved)
				}
				r.next = w.record.Offset + 1
				return &w.record, nil
			}
		}
		if err := w.undecodable(); err != nil {
			return nil, r.stumble(err)
		}
		b, err := r.nextBatch(ctx)
		if err != nil {
			return nil, err
		}
		if err := w.decode(b); err != nil {
			return nil, r.stumble(err)
		}
	}
}

// nextBatch returns the batch that holds the next offset, or the first after it.
func (r *Reader) nextBatch(ctx context.Context) (record.Batch, error) {
	w := &r.walker
	if r.placed {
		r.next = max(r.next, min(w.at.Offset, r.to))
	}
	for until := min(r.to, r.p.End()); r.next < until; {
		b, err := r.tryBatch(ctx, until)
		switch {
		case err == nil:
			return b, nil
		case errors.Is(err, errRemoved) && r.next >= r.p.Start():
			r.placed = false
		case !isEnd(err):
			return nil, r.stumble(err)
		case w.at.Position < w.limit.Position || w.at.Offset >= until:
			r.next = until
		case !w.extend():
			r.leaveSegment(until)
		}
	}
	w.release() // a reader that waits at the end holds no memory
	return nil, io.EOF
}

func (r *Reader) tryBatch(ctx context.Context, until int64) (record.Batch, error) {
	if r.next < r.p.expiredBefore.Load() {
		return nil, errRemoved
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
	if i := holding(segments, r.walker.seg.base) + 1; i < len(segments) {
		until = min(until, segments[i].base)
	}
	r.next, r.placed = max(r.next, until), false
}

// stumble makes the next call meet the same error, rather than skip records.
func (r *Reader) stumble(err error) error {
	r.placed = false
	r.walker.release()
	if d, ok := errors.AsType[*damage](err); ok {
		return r.p.noteDamage(d)
	} else if errors.Is(err, errRemoved) {
		return r.p.overtaken(r.next)
	}
	return err
}
