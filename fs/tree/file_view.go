package tree

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
)

// viewFile is log, an @ name or a segment: a range of records as a regular file.
type viewFile struct {
	p      records
	view   atomic.Pointer[view.View] // only openView replaces it
	format string
	isLog  bool   // it is log or log.FORMAT
	inode  uint64 // a segment's inode number, or 0

	// An @ file's node serves one thread and one open at a time; see forThread.
	thread uint32
	opened atomic.Bool // a file is open on it
	spent  atomic.Bool // it has cached pages, or was opened twice, so the next look-up replaces it
	// fixed means that the file cannot grow, so one node is safe for all. An overlay needs that of its
	// lower layers: once a name there has another node, it gives ESTALE for good.
	fixed atomic.Bool
}

var _ recordFile = (*viewFile)(nil)

// isShared reports whether all callers get this one node, as inotify needs. It then stays out of the page cache.
func (f *viewFile) isShared() bool { return f.isLog || f.inode != 0 }

func lookupView(ctx context.Context, p records, formatName string, isLog bool, r record.Range, old node) (node, error) {
	if same, ok := old.(*viewFile); ok && same.p == p && same.view.Load().Shows(ctx, r) {
		return same, nil
	}
	view, err := view.New(ctx, p.Partition, formatName, r)
	f := &viewFile{p: p, format: formatName, isLog: isLog}
	f.view.Store(view)
	return f, err
}

// forThread keeps users of an @ file from sharing a node. The node's last page in the
// page cache is padded with NUL bytes. One user's stat raises the size a moment before the
// kernel drops that page, and another's sendfile would then deliver the padding.
// A thread does keep its own node, because replacing it marks the open file "(deleted)"
// in /proc, and uutils tail finds its standard input by that name.
// aside gives log such a node too; see own_node.go.
func (f *viewFile) forThread(thread uint32, aside bool) node {
	if f.fixed.Load() || f.isShared() && !aside || f.thread == thread && thread != 0 && !f.spent.Load() {
		return f
	}
	own := &viewFile{p: f.p, format: f.format, isLog: f.isLog, thread: thread}
	own.view.Store(f.view.Load())
	return own
}

func (f *viewFile) mode() uint32 {
	if f.isLog && !format.Named(f.format).ReadOnly {
		return modeReadWrite
	}
	return modeReadOnly
}

func (f *viewFile) stat(ctx context.Context) (int64, time.Time, error) {
	view := f.view.Load()
	size, err := view.Size(ctx)
	return size, view.Modified(), err
}

func (f *viewFile) sync() error               { return f.p.owner.Sync() }
func (f *viewFile) logEnd(int) (int64, error) { return logEndOf(f.p.owner) }

func (f *viewFile) open(flags Flags) (handle, error) {
	if flags.has(syscall.O_TRUNC) {
		return nil, errAppendOnly
	}
	// A second open of an @ file is sent back to get a node of its own. That is done only
	// once, since an open of /dev/fd/N would come back to this node every time.
	if !f.isShared() && !f.fixed.Load() && f.opened.Swap(true) && !f.spent.Swap(true) {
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
	writing := &appendHandle{target: f, place: place{allowed: !flags.has(syscall.O_APPEND)}}
	if writing.place.allowed {
		writing.place.next, _ = f.view.Load().Size(cancelled) // the look-up has just measured it
	}
	writing.writer = ingest.New(writing.progress.sink(0, f.p.owner), format.Named(f.format))
	if reading == nil {
		return writing, nil
	}
	return &readAppendHandle{reading, writing}, nil
}

// openView opens the view, which the cleaner may have made stale since the look-up. An @ name
// is then looked up again. The kernel does that only once, which fast retention can outrun,
// so log takes a new view instead. That is safe, as its node has no reader and no cached page.
func (f *viewFile) openView() (*view.Reader, error) {
	for {
		current := f.view.Load()
		r, err := current.Open()
		if !errors.Is(err, syscall.ESTALE) {
			return r, err
		} else if !f.isLog {
			return nil, errLookAgain
		}
		fresh, err := withRange(context.Background(), f.p, name.Name{From: name.Point{Kind: name.Start}}, func(r record.Range) (*view.View, error) {
			return view.New(context.Background(), f.p.Partition, f.format, r)
		})
		if err != nil {
			return nil, err
		}
		f.view.CompareAndSwap(current, fresh)
	}
}

// viewHandle is a viewFile that is open for reading. OpenFile.mu guards it.
type viewHandle struct {
	file   *viewFile
	reader *view.Reader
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
		if h.file.isShared() {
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

func (h *viewHandle) extentAt(ctx context.Context, r Read, skip, size int) (e segment.Extent, err error) {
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
	if errors.Is(err, io.EOF) || err != nil && !r.Cached && !errors.Is(err, segment.ErrScattered) {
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
