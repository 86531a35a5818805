package engine

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/sys/budget"
)

// ViewReader reads a view. It belongs to one goroutine at a time.
type ViewReader struct {
	view     *View
	parts    PartReader
	lastRead int64 // the position at which the last read began

	// Between calls, the budget may take the reader's memory from any goroutine, under its own lock.
	memory budget.Item
	closed bool
}

// Open starts reading the view. Records that the cleaner removes from then on stay readable for
// file.delete.delay.ms. It fails with ESTALE if the cleaner has removed some while the view was not open.
func (v *View) Open() (*ViewReader, error) {
	if err := v.Set().readable(); err != nil {
		return nil, err
	}
	if err := v.reopen(); err != nil {
		return nil, err
	}
	r := &ViewReader{view: v, parts: NewPartReader(v.Rendering, v.From(), v.revision)}
	r.memory.Drop = r.parts.DropMemory
	return r, nil
}

// View returns the view being read.
func (r *ViewReader) View() *View { return r.view }

// Close ends the reading. A second call does nothing.
func (r *ViewReader) Close() {
	if r.beginCall() == nil {
		r.closed = true
		r.parts.Release()
		r.view.close()
	}
}

// beginCall keeps the budget from taking the reader's memory until endCall.
func (r *ViewReader) beginCall() error {
	if r.closed {
		return errReaderClosed
	}
	r.view.Set().readers.Withdraw(&r.memory)
	return nil
}

// endCall keeps the reader's memory for the next call, for as long as the budget allows.
func (r *ViewReader) endCall() {
	if size := r.parts.Rest(); size > 0 {
		r.view.Set().readers.Keep(&r.memory, size)
	}
}

// ReadAt is like io.ReaderAt's, with a context for any measuring that it needs. It stops short of
// damage, and fails with EIO there.
func (r *ViewReader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	if err := r.beginCall(); err != nil {
		return 0, err
	}
	defer r.endCall()
	if err := r.view.ensureMapped(ctx); err != nil {
		return 0, err
	}
	if position < r.lastRead {
		r.parts.ExpectSeeks()
	}
	r.lastRead = position
	sizingErr := r.view.sizeUpTo(ctx, position+int64(len(dst)))
	for n < len(dst) {
		p, err := r.pieceAt(position+int64(n), len(dst)-n)
		if err != nil {
			return n, r.explainError(err, sizingErr)
		}
		got, err := r.parts.Read(ctx, p, dst[n:n+int(p.size)], r.view.Set().ExpiredBefore())
		n += got
		if err != nil {
			return n, r.explainError(err, sizingErr)
		}
	}
	return n, nil
}

// Extent returns where up to size bytes of a view in the batches format are stored, for splice or sendfile.
// It stops short of damage and at the end of a segment. Bytes that only ReadAt can give fail with ErrScattered.
func (r *ViewReader) Extent(ctx context.Context, position int64, size int) (Extent, error) {
	if err := r.beginCall(); err != nil {
		return Extent{}, err
	}
	defer r.endCall()
	if err := r.view.ensureMapped(ctx); err != nil {
		return Extent{}, err
	}
	sizingErr := r.view.sizeUpTo(ctx, position+int64(size))
	p, err := r.pieceAt(position, size)
	if err != nil {
		return Extent{}, r.explainError(err, sizingErr)
	}
	e, err := r.parts.extentOf(ctx, p, r.view.Set().ExpiredBefore())
	return e, r.explainError(err, sizingErr)
}

func (r *ViewReader) pieceAt(position int64, size int) (piece, error) {
	p, err := r.view.pieceAt(position, int64(size))
	if err != nil {
		return p, err
	}
	return p, r.view.noteRead(p.Segment())
}

// explainError resets the reader after a read that ended in err, and returns the error for
// the caller. sizingErr, if set, is why the view stops short, and takes the place of io.EOF.
func (r *ViewReader) explainError(err, sizingErr error) error {
	if err == nil {
		return nil
	}
	r.parts.Release()
	if errors.Is(err, io.EOF) && sizingErr != nil {
		return sizingErr
	}
	return r.view.Set().readError(err, r.parts.ResumeAt())
}
