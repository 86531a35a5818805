package segment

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

	seg  *Segment
	file vfs.File
}

// Release gives the descriptor back. It may be called from any goroutine.
func (e Extent) Release() { e.seg.file.Release() }

// ExtentOf returns where a piece in the batches format is stored. It stops short of damage. It fails with
// ErrScattered if the part has only some of the batches, and with ErrGone at a batch below the offset expired.
func (r *PartReader) ExtentOf(ctx context.Context, p Piece, expired int64) (_ Extent, err error) {
	if p.part.Mixed {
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
		return Extent{}, ErrGone
	}
	f, err := p.part.Segment.acquire()
	if err != nil {
		return Extent{}, err
	}
	return Extent{f.Fd(), p.rendered, int(min(p.Size, sound-p.rendered)), p.part.Segment, f}, nil
}

// checkBatches checks the batches under a piece. It returns the position up to which they
// are sound, with the error that stopped it there, if any.
func (r *PartReader) checkBatches(ctx context.Context, p Piece) (int64, error) {
	w := &r.walker
	if r.seg != p.part.Segment || p.rendered < r.rendered || p.rendered > w.at.Position {
		w.mapped = true
		if err := w.startAtEntry(ctx, p.part.Segment, 1, p.rendered+1); err != nil {
			return 0, err
		}
		r.seg, r.rendered = p.part.Segment, w.at.Position // the log is checked from r.rendered up to w.at
	}
	for w.at.Position < p.rendered+p.Size {
		_, err := w.scan()
		d, damaged := errors.AsType[*DamageError](err)
		switch {
		case err == nil, errors.Is(err, io.EOF) && w.ExtendLimit():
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
func (r *PartReader) copyPiece(ctx context.Context, p Piece, dst []byte, expired int64) (int, error) {
	if p.part.Mixed {
		n, err := r.copyScattered(p, dst, expired)
		return n, explainEnd(err, p)
	}
	e, err := r.ExtentOf(ctx, p, expired)
	if err != nil {
		return 0, err
	}
	defer e.Release()
	n, err := e.file.ReadAt(dst[:e.Size], e.Position)
	return n, explainEnd(err, p)
}

// copyScattered is copyPiece for a part that has only the batches with a record of the view's period.
func (r *PartReader) copyScattered(p Piece, dst []byte, expired int64) (n int, err error) {
	from, err := p.part.ownIndex().floor(byRendered, p.rendered)
	if err != nil {
		return 0, err
	}
	var w Walker
	defer w.Release()
	w.start(p.part.Segment, from.place)
	for skip := p.rendered - from.Rendered; n < len(dst); {
		b, err := w.NextBatch(0, record.NoEnd)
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
			return n, ErrGone
		}
		n += copy(dst[n:], b[skip:])
		skip = 0
	}
	return n, nil
}
