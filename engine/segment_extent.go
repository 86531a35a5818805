package engine

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// In the batches format the bytes are the segments' own. The kernel can move them, so they are not
// copied here. Each batch's checksum and offset are checked in place, through a read-only mapping.

// Extent is a run of a view's bytes, in a segment's file.
type Extent struct {
	// Fd is a descriptor of the file, valid until Release.
	Fd       uintptr
	Position int64
	Size     int

	seg  *segment
	file vfs.File
}

// Release gives the descriptor back. It may be called from any goroutine.
func (e Extent) Release() { e.seg.file.Release() }

// extentOf returns where a piece in the batches format is stored. It stops short of damage. It fails with
// ErrScattered if the part has only some of the batches, and with ErrGone at a batch below the offset expired.
func (r *PartReader) extentOf(ctx context.Context, p piece, expired int64) (_ Extent, err error) {
	if p.part.mixed {
		return Extent{}, ErrScattered
	}
	var sound int64
	if fault := vfs.Guard(func() { sound, err = r.checkBatches(ctx, p) }); fault != nil {
		return Extent{}, fault
	}
	if sound <= p.rendered {
		return Extent{}, explainEnd(err, p)
	}
	if r.resumeAt = r.walker.at.Offset; r.resumeAt <= expired {
		r.resumeAt--
		return Extent{}, errSegmentGone
	}
	f, err := p.part.seg.acquire()
	if err != nil {
		return Extent{}, err
	}
	return Extent{f.Fd(), p.rendered, int(min(p.size, sound-p.rendered)), p.part.seg, f}, nil
}

// checkBatches checks the batches under a piece. It returns the position up to which they
// are sound, with the error that stopped it there, if any.
func (r *PartReader) checkBatches(ctx context.Context, p piece) (int64, error) {
	w := &r.walker
	if r.seg != p.part.seg || p.rendered < r.rendered || p.rendered > w.at.Position {
		w.mapped = true
		if err := w.startAtEntry(ctx, p.part.seg, 1, p.rendered+1); err != nil {
			return 0, err
		}
		r.seg, r.rendered = p.part.seg, w.at.Position // the log is checked from r.rendered up to w.at
	}
	for w.at.Position < p.rendered+p.size {
		_, err := w.scan()
		d, damaged := errors.AsType[*DamageError](err)
		switch {
		case err == nil, errors.Is(err, io.EOF) && w.extendLimit():
		case damaged && d.to.Position <= p.rendered:
			r.rendered = d.to.Position
		case damaged:
			r.seg = nil
			return d.from.Position, err
		default:
			return w.at.Position, err
		}
	}
	return w.at.Position, nil
}

// copyPiece is readPiece for the batches format, whose bytes need no rendering.
func (r *PartReader) copyPiece(ctx context.Context, p piece, dst []byte, expired int64) (int, error) {
	if p.part.mixed {
		n, err := r.copyScattered(p, dst, expired)
		return n, explainEnd(err, p)
	}
	e, err := r.extentOf(ctx, p, expired)
	if err != nil {
		return 0, err
	}
	defer e.Release()
	n, err := e.file.ReadAt(dst[:e.Size], e.Position)
	return n, explainEnd(err, p)
}

// copyScattered is copyPiece for a part that has only the batches with a record of the view's period.
func (r *PartReader) copyScattered(p piece, dst []byte, expired int64) (n int, err error) {
	from, err := p.part.ownIndex().floor(byRendered, p.rendered)
	if err != nil {
		return 0, err
	}
	var w walker
	defer w.release()
	w.start(p.part.seg, from.place)
	for skip := p.rendered - from.Rendered; n < len(dst); {
		b, err := w.nextBatch(0, record.NoEnd)
		if err != nil {
			return n, err
		}
		if !b.HasRecordIn(r.how.Period) {
			continue
		}
		if skip >= int64(len(b)) {
			skip -= int64(len(b))
			continue
		}
		if r.resumeAt = b.LastOffset(); r.resumeAt < expired {
			return n, errSegmentGone
		}
		n += copy(dst[n:], b[skip:])
		skip = 0
	}
	return n, nil
}
