package tree

import (
	"context"
	"errors"
	"io"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/hanwen/go-fuse/v2/splice"

	"topicfs/engine"
)

// maxSplice leaves room in a pipe of 1 MiB for the reply's header, and for
// bytes that do not start on a page.
const maxSplice = maxRequest - 16<<10

// spliceResult has the kernel move an extent from the segment's file to the reader.
type spliceResult struct {
	fuse.ReadResult
	fd       uintptr
	position int64
	done     func()
}

func newSpliceResult(fd uintptr, position int64, size int, done func()) *spliceResult {
	return &spliceResult{fuse.ReadResultFd(fd, position, size), fd, position, done}
}

func (r *spliceResult) Seekable() (uintptr, int64, int) { return r.fd, r.position, r.Size() }
func (r *spliceResult) Done()                           { r.done() }

func (h *viewHandle) extentAt(r readRequest, skip, size int) (e engine.Extent, err error) {
	err = r.ctx.patiently(func(ctx context.Context) error {
		e, err = h.reader.Extent(ctx, r.position+int64(skip), size-skip)
		return err
	})
	return e, err
}

// splice reads stored batches without copying them. It returns nothing if the
// ordinary way must serve, or tell why it cannot.
func (h *viewHandle) splice(r readRequest) fuse.ReadResult {
	size := min(len(r.dst), maxSplice)
	first, err := h.extentAt(r, 0, size)
	if err != nil {
		return nil
	}
	only := newSpliceResult(first.Fd, first.Position, first.Size, first.Release)
	if first.Size == size {
		return only
	}
	next, err := h.extentAt(r, first.Size, size)
	if errors.Is(err, io.EOF) || err != nil && !r.cached {
		return only
	}
	defer first.Release()
	if err != nil {
		return nil
	}
	if next.Release(); r.cached { // the page cache takes a short answer for the end
		return nil
	}
	return h.gather(r, size)
}

// gather collects the extents of several segments in one pipe, as many as fit.
func (h *viewHandle) gather(r readRequest, size int) fuse.ReadResult {
	pipe, err := splice.Get()
	if err != nil {
		return nil
	}
	pipe.MaxGrow()
	total := 0
	for full := false; total < size && !full; {
		e, err := h.extentAt(r, total, size)
		if err != nil {
			break
		}
		n, err := pipe.LoadFromAt(e.Fd, e.Size, e.Position)
		e.Release()
		total, full = total+max(n, 0), err != nil || n < e.Size
	}
	if total == 0 {
		splice.Done(pipe)
		return nil
	}
	return fuse.ReadResultPipe(pipe, total)
}
