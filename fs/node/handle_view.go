package node

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/fs/tree"
)

func statView(ctx context.Context, v *view.View) (int64, time.Time, error) {
	size, err := v.Size(ctx)
	return size, v.Modified(), err
}

func (r topicRef) restoreView(number int, saved view.Saved) (records, *view.View, error) {
	p, err := r.storedRecords(number)
	if err != nil {
		return p, nil, err
	}
	v, err := view.Restore(p.Partition, saved)
	return p, v, err
}

// openView has the kernel look the name up again if the cleaner has made the view stale since the look-up.
func openView(v *view.View, counter readCounter) (*viewHandle, error) {
	r, err := v.Open()
	if errors.Is(err, syscall.ESTALE) {
		return nil, tree.ErrLookAgain
	}
	if err != nil {
		return nil, err
	}
	return newViewHandle(r, counter), nil
}

// viewHandle reads some of one partition's records as a regular file.
type viewHandle struct {
	reader  *view.Reader
	ahead   readAhead
	counter readCounter
}

var _ tree.Reader = (*viewHandle)(nil)

func newViewHandle(r *view.Reader, counter readCounter) *viewHandle {
	return &viewHandle{r, readAhead{own: r}, counter}
}

func (*viewHandle) Closing() tree.Closing { return tree.CloseIsSlow }

func (h *viewHandle) Release() error {
	h.ahead.stop()
	h.reader.Close()
	return nil
}

// Read stays out of the page cache, which is not safe for a node that several users share. See rangeFile.
func (h *viewHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if r.Cached {
		return tree.Reply{}, tree.ErrUncached
	}
	return h.read(ctx, r)
}

func (h *viewHandle) read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if reply, lines, ok := h.ahead.serve(r); ok {
		h.counter.countReply(reply, lines)
		return reply, nil
	}
	reply, err := h.readNow(ctx, r)
	if err == nil {
		h.ahead.noteRead(r, reply.Size)
		h.counter.countReply(reply, 0)
	}
	return reply, err
}

func (h *viewHandle) readNow(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if h.reader.View().Verbatim() {
		if reply, ok := h.splice(ctx, r); ok {
			return reply, nil
		}
	}
	return readAt(ctx, h.reader.ReadAt, r)
}

// readAt answers a read by copying bytes.
func readAt(ctx context.Context, read func(ctx context.Context, dst []byte, position int64) (int, error), r tree.Read) (tree.Reply, error) {
	var n int
	err := tree.WithGrace(ctx, func(ctx context.Context) (err error) {
		n, err = read(ctx, r.Dst, r.Position)
		return err
	})
	// After a short read, the next read meets the error. But the page cache would take
	// a short read for the end of the file, so it gets the error now.
	if err != nil && !errors.Is(err, io.EOF) && (n == 0 || r.Cached) {
		return tree.Reply{}, err
	}
	return tree.BytesReply(r.Dst[:n]), nil
}

// extentAt returns the extent that follows the first skip bytes of a read of size bytes.
func (h *viewHandle) extentAt(ctx context.Context, r tree.Read, skip, size int) (e segment.Extent, err error) {
	err = tree.WithGrace(ctx, func(ctx context.Context) error {
		e, err = h.reader.Extent(ctx, r.Position+int64(skip), size-skip)
		return err
	})
	return e, err
}

// splice reads stored batches without copying them. If it returns false, the caller makes
// an ordinary read, which also reports any error that was met here.
func (h *viewHandle) splice(ctx context.Context, r tree.Read) (tree.Reply, bool) {
	size := min(len(r.Dst), r.MaxSplice)
	first, err := h.extentAt(ctx, r, 0, size)
	if err != nil {
		return tree.Reply{}, false
	}
	firstOnly := tree.Reply{Size: first.Size, InFile: true, Fd: first.Fd, Position: first.Position, Done: first.Release}
	if first.Size == size {
		return firstOnly, true
	}
	next, err := h.extentAt(ctx, r, first.Size, size)
	if errors.Is(err, io.EOF) || err != nil && !r.Cached && !errors.Is(err, segment.ErrScattered) {
		return firstOnly, true
	}
	defer first.Release()
	if err != nil {
		return tree.Reply{}, false
	}
	next.Release()
	if r.Cached { // A pipe may give a short answer, which the page cache would take for the end of the file.
		return tree.Reply{}, false
	}
	return h.gather(ctx, r, size)
}

// gather collects the extents of several segments in one pipe, as many as fit.
func (h *viewHandle) gather(ctx context.Context, r tree.Read, size int) (tree.Reply, bool) {
	pipe, err := r.NewPipe()
	if err != nil {
		return tree.Reply{}, false
	}
	total := 0
	for total < size {
		e, err := h.extentAt(ctx, r, total, size)
		if err != nil {
			break
		}
		n, err := pipe.Load(e)
		e.Release()
		total += max(n, 0)
		if err != nil || n < e.Size {
			break
		}
	}
	if total == 0 {
		pipe.Discard()
		return tree.Reply{}, false
	}
	return tree.Reply{Size: total, Pipe: pipe}, true
}
