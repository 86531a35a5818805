package fs

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/ingest"
	"topicfs/internal/name"
)

// viewFile is log, or an @ name: a range of records as a regular file.
type viewFile struct {
	p        *engine.Partition
	view     *engine.View
	format   string
	writable bool
}

var _ interface {
	file
	syncer
} = (*viewFile)(nil)

func lookupView(ctx context.Context, p *engine.Partition, n name.Name, from, to int64, old node) (node, error) {
	f := &viewFile{p: p, format: n.Format, writable: n.Log}
	if same, ok := old.(*viewFile); ok && same.p == p && same.view.Shows(from, to) {
		if same.writable {
			return same, nil
		}
		// An @ file may be in the page cache, whose last page is padded with NUL
		// bytes. Another process's stat would raise the size a moment before the
		// kernel drops that page, so no two look-ups share a node.
		f.view = same.view
		return f, nil
	}
	var err error
	f.view, err = p.View(ctx, n.Format, from, to)
	return f, err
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
	writing := &appendHandle{ingest.New(f.p), f}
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
	return nil
}

func (h *viewHandle) read(r readRequest) (fuse.ReadResult, error) {
	if r.cached && h.file.writable {
		return nil, errUncached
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
