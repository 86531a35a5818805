package fs

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/format"
	"topicfs/internal/ingest"
	"topicfs/internal/name"
)

// viewFile is log, or an @ name: a range of records as a regular file.
type viewFile struct {
	p        *engine.Partition
	view     *engine.View
	format   string
	writable bool

	// An @ file's node serves one thread and one open; see forThread.
	thread        uint32
	opened, spent atomic.Bool
}

var _ interface {
	file
	syncer
} = (*viewFile)(nil)

func lookupView(ctx context.Context, p *engine.Partition, n name.Name, from, to int64, old node) (node, error) {
	f := &viewFile{p: p, format: n.Format, writable: n.Log}
	if same, ok := old.(*viewFile); ok && same.p == p && same.view.Shows(from, to) {
		return same, nil
	}
	var err error
	f.view, err = p.View(ctx, n.Format, from, to)
	return f, err
}

// forThread keeps users of an @ file from sharing a node. Its last page in the
// page cache is padded with NUL bytes, and a stat raises the size a moment before
// the kernel drops that page, which another's sendfile would then deliver.
// A thread does keep its own node: replacing it marks the open file "(deleted)"
// in /proc, and uutils tail finds its standard input by that name.
func (f *viewFile) forThread(thread uint32) node {
	if f.writable || f.thread == thread && thread != 0 && !f.spent.Load() {
		return f
	}
	return &viewFile{p: f.p, view: f.view, format: f.format, thread: thread}
}

func (f *viewFile) mode() uint32 {
	if f.writable {
		return modeReadWrite
	}
	return modeReadOnly
}

func (f *viewFile) stat(ctx context.Context) (int64, time.Time, error) {
	size, err := f.view.Size(ctx)
	return size, f.view.Modified(), err
}

func (f *viewFile) sync() error { return f.p.Sync() }

func (f *viewFile) open(flags openFlags) (handle, error) {
	if flags.has(syscall.O_TRUNC) || flags.writes() && !flags.has(syscall.O_APPEND) {
		return nil, errAppendOnly
	}
	// Only once, since opening /dev/fd/N comes back to the same node.
	if !f.writable && f.opened.Swap(true) && !f.spent.Swap(true) {
		return nil, errLookAgain
	}
	var reading *viewHandle
	if flags.reads() {
		r, err := f.view.Open()
		if errors.Is(err, syscall.ESTALE) {
			return nil, errLookAgain
		} else if err != nil {
			return nil, err
		}
		if reading = (&viewHandle{f, r}); !flags.writes() {
			return reading, nil
		}
	}
	writing := &appendHandle{ingest.New(f.p, format.Named(f.format)), f}
	if reading == nil {
		return writing, nil
	}
	return &readAppendHandle{reading, writing}, nil
}

type viewHandle struct {
	file   *viewFile
	reader *engine.ViewReader
}

func (h *viewHandle) release() error {
	h.reader.Close()
	h.file.opened.Store(false)
	return nil
}

func (h *viewHandle) read(r readRequest) (fuse.ReadResult, error) {
	if r.cached {
		if h.file.writable {
			return nil, errUncached
		}
		h.file.spent.Store(true)
	}
	if h.file.view.Verbatim() {
		if result := h.splice(r); result != nil {
			return result, nil
		}
	}
	var n int
	err := r.ctx.patiently(func(ctx context.Context) (err error) {
		n, err = h.reader.ReadAt(ctx, r.dst, r.position)
		return err
	})
	// A short read leaves its error to the next, but the page cache would take it
	// for the end of the file.
	if err != nil && !errors.Is(err, io.EOF) && (n == 0 || r.cached) {
		return nil, err
	}
	return bytesResult(r.dst[:n]), nil
}

type readAppendHandle struct {
	*viewHandle
	*appendHandle
}

func (h *readAppendHandle) release() error {
	return errors.Join(h.viewHandle.release(), h.appendHandle.release())
}
