package view

import (
	"context"
	"errors"
	"io"

	"topicfs/engine/segment"
	"topicfs/internal/sys/budget"
)

// Reader reads a view. It belongs to one goroutine at a time.
type Reader struct {
	view     *View
	parts    segment.PartReader
	lastRead int64 // The position at which the last read began.

	// memory lets the store's budget free the reader's buffers between calls, from any goroutine.
	memory budget.Item
	closed bool
}

// Open starts reading the view. Records that the cleaner removes from then on stay readable for
// file.delete.delay.ms. It fails with ESTALE if the cleaner has removed some while the view was not open.
func (v *View) Open() (*Reader, error) {
	if err := v.hold.Set().Dir.Readable(); err != nil {
		return nil, err
	}
	if err := v.hold.Reopen(); err != nil {
		return nil, err
	}
	r := &Reader{view: v, parts: segment.NewPartReader(v.Rendering, v.hold.From(), v.revision)}
	r.memory.Drop = r.parts.DropMemory
	return r, nil
}

// View returns the view being read.
func (r *Reader) View() *View { return r.view }

// Close ends the reading. A second call does nothing.
func (r *Reader) Close() {
	if r.beginCall() == nil {
		r.closed = true
		r.parts.Release()
		r.view.hold.Close()
	}
}

// beginCall keeps the budget from taking the reader's memory until endCall.
func (r *Reader) beginCall() error {
	if r.closed {
		return ErrReaderClosed
	}
	r.view.hold.Set().Shared.Readers.Withdraw(&r.memory)
	return nil
}

// endCall keeps the reader's memory for the next call, for as long as the budget allows.
func (r *Reader) endCall() {
	if size := r.parts.Rest(); size > 0 {
		r.view.hold.Set().Shared.Readers.Keep(&r.memory, size)
	}
}

// ReadAt is like io.ReaderAt's, but takes a context, since it may have to measure new records. It gives the
// bytes before any damage, and fails with EIO at the damage.
func (r *Reader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	if err := r.beginCall(); err != nil {
		return 0, err
	}
	defer r.endCall()
	if position < r.lastRead {
		r.parts.ExpectSeeks()
	}
	r.lastRead = position
	err = r.view.withParts(ctx, func() error {
		more, err := r.read(ctx, dst[n:], position+int64(n))
		n += more
		return err
	})
	return n, err
}

func (r *Reader) read(ctx context.Context, dst []byte, position int64) (n int, _ error) {
	sizingErr := r.view.sizeUpTo(ctx, position+int64(len(dst)))
	for n < len(dst) {
		p, err := r.pieceAt(position+int64(n), len(dst)-n)
		if err != nil {
			return n, r.explainError(err, sizingErr)
		}
		got, err := r.parts.Read(ctx, p, dst[n:n+int(p.Size)], r.view.hold.Set().ExpiredBefore())
		n += got
		if err != nil {
			return n, r.explainError(err, sizingErr)
		}
	}
	return n, nil
}

// Extent returns where up to size bytes of a view in the batches format are stored, for splice or sendfile.
// It stops short of damage and at the end of a segment. Bytes that only ReadAt can give fail with ErrScattered.
func (r *Reader) Extent(ctx context.Context, position int64, size int) (segment.Extent, error) {
	if err := r.beginCall(); err != nil {
		return segment.Extent{}, err
	}
	defer r.endCall()
	if err := r.view.ensureParts(ctx); err != nil {
		return segment.Extent{}, err
	}
	sizingErr := r.view.sizeUpTo(ctx, position+int64(size))
	p, err := r.pieceAt(position, size)
	if err != nil {
		return segment.Extent{}, r.explainError(err, sizingErr)
	}
	e, err := r.parts.ExtentOf(ctx, p, r.view.hold.Set().ExpiredBefore())
	return e, r.explainError(err, sizingErr)
}

func (r *Reader) pieceAt(position int64, size int) (segment.Piece, error) {
	p, err := r.view.pieceAt(position, int64(size))
	if err != nil {
		return p, err
	}
	return p, r.view.hold.NoteRead(p.Segment())
}

// explainError resets the reader after a failed read, and returns the error for the caller. If the view could
// not be measured to its end, sizingErr says why, and is returned in place of io.EOF.
func (r *Reader) explainError(err, sizingErr error) error {
	if err == nil {
		return nil
	}
	r.parts.Release()
	if errors.Is(err, io.EOF) && sizingErr != nil {
		return sizingErr
	}
	return r.view.hold.Set().ReadError(err, r.parts.ResumeAt())
}
