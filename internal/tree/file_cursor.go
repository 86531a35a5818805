package tree

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/fault"
)

// cursorsDir lists a partition's cursors, the only files that can be made and removed.
type cursorsDir struct {
	s         *Server
	p         backend.Partition
	partition string // as TOPIC/N
}

var _ directory = (*cursorsDir)(nil)

func (*cursorsDir) mode() uint32 { return modeDir }

func (d *cursorsDir) stat(context.Context) (int64, time.Time, error) {
	if changed, ok := d.s.cursorsChanged.Load(d.partition); ok {
		return 0, changed.(time.Time), nil
	}
	return 0, d.s.started, nil
}

// changed moves the directory's mtime, unless the change failed.
func (d *cursorsDir) changed(err error) error {
	if err == nil {
		d.s.cursorsChanged.Store(d.partition, time.Now())
	}
	return err
}

func (d *cursorsDir) list(context.Context) ([]fuse.DirEntry, error) {
	var entries []fuse.DirEntry
	names, err := d.p.Cursors()
	for _, name := range names {
		entries = append(entries, fileEntry(name))
	}
	return entries, err
}

func (d *cursorsDir) lookup(_ context.Context, name string, old node) (node, error) {
	if _, err := d.p.Cursor(name); errors.Is(err, syscall.ENOENT) {
		return nil, errNotFound
	} else if err != nil {
		return nil, err
	}
	if same, ok := old.(*cursorFile); ok && same.p == d.p && !same.isRemoved() {
		return same, nil
	}
	return &cursorFile{p: d.p, name: name}, nil
}

func (d *cursorsDir) create(name string) error {
	log, err := d.p.Records(context.Background())
	if err != nil {
		return err
	}
	return d.changed(d.p.SetCursor(name, log.Start()))
}

// remove cuts off the files open on old, whose locks do not cover a new cursor of that name.
func (d *cursorsDir) remove(name string, old node) error {
	err := d.p.RemoveCursor(name)
	if f, ok := old.(*cursorFile); ok && err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.removed = true
	}
	return d.changed(err)
}

// cursorFile keeps its node when its offset changes, since flock belongs to the node.
type cursorFile struct {
	p    backend.Partition
	name string

	mu      sync.Mutex
	removed bool
	// saved means that some open file has set it.
	saved bool
	last  engine.Cursor
}

var _ interface {
	file
	truncatable
} = (*cursorFile)(nil)

func (*cursorFile) mode() uint32       { return modeReadWrite }
func (*cursorFile) ignoresTruncation() {}

func (f *cursorFile) isRemoved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.removed
}

// undoCreation removes a cursor that was made only to take an offset, which was
// refused. Left at the start, it would have its consumer replay everything.
func (f *cursorFile) undoCreation() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.saved || f.removed {
		return nil
	}
	err := f.p.RemoveCursor(f.name)
	f.removed = err == nil
	return err
}

// current returns the last that was known of a cursor that is gone.
func (f *cursorFile) current() (content string, saved time.Time, err error) {
	c, err := f.p.Cursor(f.name)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.removed = f.removed || errors.Is(err, syscall.ENOENT); f.removed {
		err = nil
	} else if err == nil {
		f.last = c
	}
	return strconv.FormatInt(f.last.Offset, 10) + "\n", f.last.Saved, err
}

func (f *cursorFile) stat(context.Context) (int64, time.Time, error) {
	content, saved, err := f.current()
	return int64(len(content)), saved, err
}

func (f *cursorFile) open(openFlags) (handle, error) {
	content, _, err := f.current()
	return &cursorHandle{commandHandle{snapshotHandle: snapshotHandle(content), run: f.save}, f, false}, err
}

func (f *cursorFile) save(_ context.Context, number, rest string) error {
	offset, err := strconv.ParseUint(number, 10, 63)
	if err != nil || rest != "" {
		return fault.New(syscall.EINVAL, "%.40q is no offset; write a whole number, such as what `cat @end.offset` prints", number+" "+rest)
	}
	if _, _, err := f.current(); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.removed {
		return fault.New(syscall.ESTALE, "the cursor was removed while this file was open")
	}
	err = f.p.SetCursor(f.name, int64(offset))
	f.saved = f.saved || err == nil
	return err
}

type cursorHandle struct {
	commandHandle
	file *cursorFile
	// created means that this open made the cursor.
	created bool
}

func (h *cursorHandle) write(req request, p []byte, flags openFlags) (int, error) {
	n, err := h.commandHandle.write(req, p, flags)
	if h.err != nil && h.created {
		h.created = false
		err = errors.Join(err, h.file.undoCreation())
	}
	return n, err
}

// read takes its snapshot at the first byte, not at the open, so that whoever
// opens, locks and then reads gets what the lock's last holder saved.
func (h *cursorHandle) read(r readRequest) (fuse.ReadResult, error) {
	if r.position == 0 {
		content, _, err := h.file.current()
		if err != nil {
			return nil, err
		}
		h.snapshotHandle = snapshotHandle(content)
	}
	return h.snapshotHandle.read(r)
}
