package tree

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/fault"
	"topicfs/internal/stash"
)

// cursorFile is one cursor. It keeps its node when its offset changes, since flock belongs to the node.
type cursorFile struct {
	p    backend.Partition
	name string

	mu      sync.Mutex // guards the fields below
	removed bool
	saved   bool          // some open file has written an offset
	last    engine.Cursor // as it was last read
}

var _ controlFile = (*cursorFile)(nil)

func (*cursorFile) mode() uint32       { return modeReadWrite }
func (*cursorFile) ignoresTruncation() {}

func (f *cursorFile) isRemoved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.removed
}

// undoCreation removes a new cursor whose first write was refused. If it stayed at the
// start, its consumer would read every record again.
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

// current returns the file's content. For a removed cursor, that is the last offset seen.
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

func (f *cursorFile) open(Flags) (handle, error) {
	content, _, err := f.current()
	return &cursorHandle{commandHandle: commandHandle{textHandle: textHandle(content), run: f.save}, file: f}, err
}

func (f *cursorFile) reopen(Flags) (handle, error) {
	return &cursorHandle{commandHandle: commandHandle{run: f.save}, file: f}, nil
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
	file    *cursorFile
	created bool // this open made the cursor
	open    *OpenFile
}

func (h *cursorHandle) attach(f *OpenFile) { h.open = f }

func (h *cursorHandle) carry(c *stash.Codec) {
	h.commandHandle.carry(c)
	c.String((*string)(&h.textHandle))
	c.Bools(&h.created)
}

func (h *cursorHandle) write(ctx context.Context, w Write) (int, error) {
	n, err := h.commandHandle.write(ctx, w)
	if h.err != nil && h.created {
		h.created = false
		err = errors.Join(err, h.file.undoCreation())
	}
	return n, err
}

// read fetches the offset when the first byte is read, not at the open,
// so that whoever opens, locks and then reads gets what the lock's last holder saved.
func (h *cursorHandle) read(ctx context.Context, r Read) (Reply, error) {
	if r.Position == 0 {
		content, _, err := h.file.current()
		if err != nil {
			return Reply{}, err
		}
		h.textHandle = textHandle(content)
		h.open.save()
	}
	return h.textHandle.read(ctx, r)
}
