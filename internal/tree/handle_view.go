package tree

import (
	"context"
	"errors"
	"io"

	"topicfs/engine"
)

// viewHandle is a viewFile that is open for reading.
type viewHandle struct {
	file   *viewFile
	reader *engine.ViewReader
	ahead  readAhead
}

var _ reader = (*viewHandle)(nil)

func (h *viewHandle) release() error {
	h.ahead.stop()
	h.reader.Close()
	h.file.opened.Store(false)
	return nil
}

func (h *viewHandle) read(ctx context.Context, r Read) (Reply, error) {
	if r.Cached {
		if h.file.writable {
			return Reply{}, errUncached
		}
		h.file.spent.Store(true)
	}
	if reply, ok := h.ahead.serve(r); ok {
		return reply, nil
	}
	reply, err := h.readNow(ctx, r)
	if err == nil {
		h.ahead.noteRead(r, reply.Size)
	}
	return reply, err
}

func (h *viewHandle) readNow(ctx context.Context, r Read) (Reply, error) {
	if h.reader.View().Verbatim() {
		if reply, ok := h.splice(ctx, r); ok {
			return reply, nil
		}
	}
	var n int
	err := withGrace(ctx, func(ctx context.Context) (err error) {
		n, err = h.reader.ReadAt(ctx, r.Dst, r.Position)
		return err
	})
	// After a short read, the next read meets the error. But the page cache would take
	// a short read for the end of the file, so it gets the error now.
	if err != nil && !errors.Is(err, io.EOF) && (n == 0 || r.Cached) {
		return Reply{}, err
	}
	return bytesReply(r.Dst[:n]), nil
}

type readAppendHandle struct {
	*viewHandle
	*appendHandle
}

func (h *readAppendHandle) release() error {
	return errors.Join(h.viewHandle.release(), h.appendHandle.release())
}

func (h *viewHandle) extentAt(ctx context.Context, r Read, skip, size int) (e engine.Extent, err error) {
	err = withGrace(ctx, func(ctx context.Context) error {
		e, err = h.reader.Extent(ctx, r.Position+int64(skip), size-skip)
		return err
	})
	return e, err
}

// splice reads stored batches without copying them. If it returns false, the caller makes
// an ordinary read, which also reports any error that was met here.
func (h *viewHandle) splice(ctx context.Context, r Read) (Reply, bool) {
	size := min(len(r.Dst), r.MaxSplice)
	first, err := h.extentAt(ctx, r, 0, size)
	if err != nil {
		return Reply{}, false
	}
	only := extentReply(first.Fd, first.Position, first.Size, first.Release)
	if first.Size == size {
		return only, true
	}
	next, err := h.extentAt(ctx, r, first.Size, size)
	if errors.Is(err, io.EOF) || err != nil && !r.Cached {
		return only, true
	}
	defer first.Release()
	if err != nil {
		return Reply{}, false
	}
	if next.Release(); r.Cached { // a pipe may give a short answer, which the page cache takes for the end
		return Reply{}, false
	}
	return h.gather(ctx, r, size)
}

// gather collects the extents of several segments in one pipe, as many as fit.
func (h *viewHandle) gather(ctx context.Context, r Read, size int) (Reply, bool) {
	pipe, err := r.NewPipe()
	if err != nil {
		return Reply{}, false
	}
	total := 0
	for full := false; total < size && !full; {
		e, err := h.extentAt(ctx, r, total, size)
		if err != nil {
			break
		}
		n, err := pipe.Load(e)
		e.Release()
		total, full = total+max(n, 0), err != nil || n < e.Size
	}
	if total == 0 {
		pipe.Discard()
		return Reply{}, false
	}
	return Reply{Size: total, Pipe: pipe}, true
}
