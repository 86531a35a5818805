package engine

import (
	"context"
	"errors"

	"topicfs/internal/vfs"
)

// In the batches format a view's bytes are the segments' own. The kernel can
// move them, so they are never copied here: each batch's checksum and offset
// are checked in place, through a read-only mapping.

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

// Verbatim reports whether the view is in the batches format, and so has extents.
func (v *View) Verbatim() bool { return v.format.Render == nil }

// Extent returns where up to size bytes of a verbatim view are stored, for
// splice or sendfile. It stops short of damage and at the end of a segment.
func (r *ViewReader) Extent(ctx context.Context, position int64, size int) (Extent, error) {
	if err := r.beginCall(); err != nil {
		return Extent{}, err
	}
	defer r.endCall()
	if err := r.view.ensureMapped(ctx); err != nil {
		return Extent{}, err
	}
	sizingErr := r.view.sizeUpTo(ctx, position+int64(size))
	p, err := r.view.pieceAt(position, int64(size))
	var e Extent
	if err == nil {
		e, err = r.extentOf(ctx, p)
	}
	return e, r.explainError(err, sizingErr)
}

func (r *ViewReader) extentOf(ctx context.Context, p piece) (Extent, error) {
	err := r.view.noteRead(p.seg)
	if err != nil {
		return Extent{}, err
	}
	var sound int64
	if fault := vfs.Guard(func() { sound, err = r.checkBatches(ctx, p) }); fault != nil {
		return Extent{}, fault
	}
	if sound <= p.rendered {
		return Extent{}, r.explainEnd(err, p)
	}
	if r.resumeAt = r.walker.at.Offset; r.resumeAt <= r.view.set.expiredBefore.Load() {
		r.resumeAt--
		return Extent{}, errSegmentGone
	}
	f, err := p.seg.acquire()
	if err != nil {
		return Extent{}, err
	}
	return Extent{f.Fd(), p.rendered, int(min(p.size, sound-p.rendered)), p.seg, f}, nil
}

// checkBatches checks the batches under a piece. It returns the position up to which they
// are sound, with the error that stopped it there, if any.
func (r *ViewReader) checkBatches(ctx context.Context, p piece) (int64, error) {
	w := &r.walker
	if r.seg != p.seg || p.rendered < r.rendered || p.rendered > w.at.Position {
		w.mapped = true
		if err := w.startAtEntry(ctx, p.seg, 1, p.rendered+1); err != nil {
			return 0, err
		}
		r.seg, r.rendered = p.seg, w.at.Position // the log is checked from r.rendered up to w.at
	}
	for w.at.Position < p.rendered+p.size {
		_, err := w.scan()
		d, damaged := errors.AsType[*DamageError](err)
		switch {
		case err == nil, isEnd(err) && w.extendLimit():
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
func (r *ViewReader) copyPiece(ctx context.Context, p piece, dst []byte) (int, error) {
	e, err := r.extentOf(ctx, p)
	if err != nil {
		return 0, err
	}
	defer e.Release()
	n, err := e.file.ReadAt(dst[:e.Size], e.Position)
	return n, r.explainEnd(err, p)
}
