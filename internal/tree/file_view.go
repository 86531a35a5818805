package tree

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
	p        records
	view     atomic.Pointer[engine.View]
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

func lookupView(ctx context.Context, p records, n name.Name, from, to int64, old node) (node, error) {
	if same, ok := old.(*viewFile); ok && same.p == p && same.view.Load().Shows(from, to) {
		return same, nil
	}
	view, err := p.View(ctx, n.Format, from, to)
	f := &viewFile{p: p, format: n.Format, writable: n.Log}
	f.view.Store(view)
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
	own := &viewFile{p: f.p, format: f.format, thread: thread}
	own.view.Store(f.view.Load())
	return own
}

func (f *viewFile) mode() uint32 {
	if f.writable {
		return modeReadWrite
	}
	return modeReadOnly
}

func (f *viewFile) stat(ctx context.Context) (int64, time.Time, error) {
	view := f.view.Load()
	size, err := view.Size(ctx)
	return size, view.Modified(), err
}

func (f *viewFile) sync() error { return f.p.owner.Sync() }

func (f *viewFile) open(flags openFlags) (handle, error) {
	if err := checkAppendOnly(flags); err != nil {
		return nil, err
	}
	// Only once, since opening /dev/fd/N comes back to the same node.
	if !f.writable && f.opened.Swap(true) && !f.spent.Swap(true) {
		return nil, errLookAgain
	}
	var reading *viewHandle
	if flags.reads() {
		r, err := f.openView()
		if err != nil {
			return nil, err
		}
		if reading = (&viewHandle{f, r, readAhead{own: r}}); !flags.writes() {
			return reading, nil
		}
	}
	writing := &appendHandle{writer: ingest.New(f.p.owner, format.Named(f.format)), target: f}
	if reading == nil {
		return writing, nil
	}
	return &readAppendHandle{reading, writing}, nil
}

// openView deals with the cleaner coming between the look-up and the open. The
// kernel looks again only once, which under fast retention is not enough for log.
// No reader has that node open and it has no cached pages, so it can take a new view.
func (f *viewFile) openView() (*engine.ViewReader, error) {
	for {
		view := f.view.Load()
		r, err := view.Open()
		if !errors.Is(err, syscall.ESTALE) {
			return r, err
		} else if !f.writable {
			return nil, errLookAgain
		}
		fresh, err := withRange(context.Background(), f.p, name.Name{From: name.Point{Kind: name.Start}}, func(from, to int64) (*engine.View, error) {
			return f.p.View(context.Background(), f.format, from, to)
		})
		if err != nil {
			return nil, err
		}
		f.view.CompareAndSwap(view, fresh)
	}
}

type viewHandle struct {
	file   *viewFile
	reader *engine.ViewReader
	ahead  readAhead
}

func (h *viewHandle) release() error {
	h.ahead.stop()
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
	if result := h.ahead.serve(r); result != nil {
		return result, nil
	}
	result, err := h.readNow(r)
	if err == nil {
		h.ahead.follow(r, result.Size())
	}
	return result, err
}

func (h *viewHandle) readNow(r readRequest) (fuse.ReadResult, error) {
	if h.reader.View().Verbatim() {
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
