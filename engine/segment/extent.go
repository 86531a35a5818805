package segment

import (
	"context"
	"errors"
	"io"
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// ErrScattered means that the bytes asked for are not one extent of a log, so the caller must read them instead.
var ErrScattered = fault.New(syscall.ENOTSUP, "the batches do not follow each other in their segment")

// Extent is a range of bytes in a log's file, whose batches have been checked. The caller can hand it to
// splice or sendfile, so that the bytes are never copied into this process.
type Extent struct {
	// Fd is a descriptor of the file, and is valid until Release.
	Fd       uintptr
	Position int64
	Size     int

	seg  *Segment
	file vfs.File
}

// Release gives the descriptor back. It may be called from any goroutine.
func (e Extent) Release() { e.seg.file.Release() }

// ExtentOf returns where a piece in the batches format is stored, and stops short of any damage. It fails with
// ErrScattered if the part leaves some batches out, and with ErrGone if the batches lie below the offset expired.
func (r *PartReader) ExtentOf(ctx context.Context, p Piece, expired int64) (_ Extent, err error) {
	if p.part.Mixed {
		return Extent{}, ErrScattered
	}
	var intactTo int64
	if mappingErr := vfs.Guard(func() { intactTo, err = r.checkBatches(ctx, p) }); mappingErr != nil {
		return Extent{}, mappingErr
	}
	if intactTo <= p.rendered {
		return Extent{}, explainEnd(err, p)
	}
	r.resumeAt = r.walker.at.Offset
	if r.resumeAt <= expired {
		r.resumeAt--
		return Extent{}, ErrGone
	}
	f, err := p.part.Segment.acquire()
	if err != nil {
		return Extent{}, err
	}
	return Extent{f.Fd(), p.rendered, int(min(p.Size, intactTo-p.rendered)), p.part.Segment, f}, nil
}

// checkBatches checks the batches under a piece in place, through a mapping of the log. It returns the
// position up to which they are intact, with the error that stopped it there, if any.
func (r *PartReader) checkBatches(ctx context.Context, p Piece) (int64, error) {
	w := &r.walker
	// Earlier calls have checked the log from r.rendered up to w.at, so a piece that starts in there needs no seek.
	if r.seg != p.part.Segment || p.rendered < r.rendered || p.rendered > w.at.Position {
		w.mapped = true
		if err := w.startAtEntry(ctx, p.part.Segment, byPosition, p.rendered+1); err != nil {
			return 0, err
		}
		r.seg, r.rendered = p.part.Segment, w.at.Position
	}
	for w.at.Position < p.rendered+p.Size {
		_, err := w.scan()
		d, damaged := errors.AsType[*DamageError](err)
		switch {
		case err == nil:
		case errors.Is(err, io.EOF) && w.ExtendLimit():
		case damaged && d.to.Position <= p.rendered: // The damage lies before the piece, and does not matter to it.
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

// copyExtent reads a piece in the batches format whose batches follow each other in the log.
func (r *PartReader) copyExtent(ctx context.Context, p Piece, dst []byte, expired int64) (int, error) {
	e, err := r.ExtentOf(ctx, p, expired)
	if err != nil {
		return 0, err
	}
	defer e.Release()
	return e.file.ReadAt(dst[:e.Size], e.Position)
}

// copyScattered reads a piece in the batches format, and leaves out the batches that have no record of the reader's period.
func (r *PartReader) copyScattered(p Piece, dst []byte, expired int64) (n int, err error) {
	from, err := p.part.privateIndex().floor(byRendered, p.rendered)
	if err != nil {
		return 0, err
	}
	var w Walker
	defer w.Release()
	w.start(p.part.Segment, from.Place)
	skip := p.rendered - from.Rendered
	for n < len(dst) {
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
		r.resumeAt = b.LastOffset()
		if r.resumeAt < expired {
			return n, ErrGone
		}
		n += copy(dst[n:], b[skip:])
		skip = 0
	}
	return n, nil
}
