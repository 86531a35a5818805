package tree

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/syntax/charset"
	"topicfs/internal/sys/fault"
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
	return &cursorHandle{textHandle: textHandle(content), file: f}, err
}

func (f *cursorFile) reopen(Flags) (handle, error) { return &cursorHandle{file: f}, nil }

// cursorState is what a save changes. It is a plain value.
type cursorState struct {
	offset int64
	saved  bool
}

// save moves the cursor, and returns how it was before.
func (f *cursorFile) save(offset int64) (cursorState, error) {
	if _, _, err := f.current(); err != nil {
		return cursorState{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.removed {
		return cursorState{}, fault.New(syscall.ESTALE, "the cursor was removed while this file was open")
	}
	before := cursorState{f.last.Offset, f.saved}
	err := f.p.SetCursor(f.name, offset)
	f.saved = f.saved || err == nil
	return before, err
}

// restore undoes a save.
func (f *cursorFile) restore(before cursorState) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.removed {
		return nil
	}
	f.saved = before.saved
	return f.p.SetCursor(f.name, before.offset)
}

// canGrowIntoRange reports whether more digits after those of offset could give one that the partition has.
func (f *cursorFile) canGrowIntoRange(ctx context.Context, offset int64) bool {
	if offset == 0 { // it is far more often a whole offset than a leading zero
		return false
	}
	status, err := f.p.Status(ctx)
	if err != nil {
		return false
	}
	// Each step takes a digit off the bounds, which unlike adding one to offset cannot overflow.
	for start, end := status.Start/10, status.End/10; end > 0; start, end = start/10, end/10 {
		if start <= offset && offset <= end {
			return true
		}
	}
	return false
}

// cursorHandle saves each offset that is written to it. A write need not end its line, so the digits so far
// are saved at once, and a later write may add to them. OpenFile.mu guards it.
type cursorHandle struct {
	textHandle
	file    *cursorFile
	created bool // this open made the cursor
	open    *OpenFile
	err     error

	decoder charset.Decoder
	line    string      // the unfinished line
	moved   bool        // a part of that line has been saved
	before  cursorState // the cursor before that happened
	// needsDigits means that the line is below the start so far. It is atomic because the last close
	// must not wait for OpenFile.mu.
	needsDigits atomic.Bool
}

var _ piecewise = (*cursorHandle)(nil)

func (h *cursorHandle) attach(f *OpenFile) { h.open = f }

func (h *cursorHandle) carry(c *stash.Codec) {
	needsDigits := h.needsDigits.Load()
	carryError(c, &h.err)
	c.String((*string)(&h.textHandle))
	c.Bools(&h.created, &h.moved, &h.before.saved, &needsDigits)
	c.String(&h.line)
	carryDecoder(c, &h.decoder)
	stash.Numbers(c, &h.before.offset)
	h.needsDigits.Store(needsDigits)
}

func (h *cursorHandle) write(ctx context.Context, w Write) (int, error) {
	if h.err != nil {
		return 0, h.err
	}
	if w.Position == 0 { // the writer has gone back to overwrite the offset
		h.decoder = charset.Decoder{}
		h.startLine()
	}
	for piece := range strings.Lines(string(h.decoder.Next(w.Data))) {
		h.line += piece
		h.err = h.saveLine(ctx)
		if h.err != nil {
			return 0, errors.Join(h.err, h.undoLine())
		}
		if strings.HasSuffix(piece, "\n") {
			h.startLine()
		}
	}
	return len(w.Data), nil
}

func (h *cursorHandle) startLine() {
	h.line, h.moved = "", false
	h.needsDigits.Store(false)
}

// saveLine saves the offset that the line has so far.
func (h *cursorHandle) saveLine(ctx context.Context) error {
	const longestLine = 4096
	number := strings.TrimSpace(h.line)
	isBlank := number == ""
	offset, err := strconv.ParseUint(number, 10, 63)
	if len(h.line) > longestLine || err != nil && !isBlank {
		return fault.New(syscall.EINVAL, "%.40q is no offset; write a whole number, such as what `cat @end.offset` prints", number)
	}
	if isBlank {
		return nil
	}
	before, err := h.file.save(int64(offset))
	endsInDigit := strings.HasSuffix(h.line, number)
	if errors.Is(err, syscall.ERANGE) && endsInDigit && h.file.canGrowIntoRange(ctx, int64(offset)) {
		h.needsDigits.Store(true)
		return nil
	}
	h.needsDigits.Store(false)
	if err == nil && !h.moved {
		h.moved, h.before = true, before
	}
	return err
}

// undoLine leaves the cursor as it was before a line that is refused.
func (h *cursorHandle) undoLine() error {
	var err error
	if h.moved {
		err = h.file.restore(h.before)
	}
	if h.created {
		h.created = false
		err = errors.Join(err, h.file.undoCreation())
	}
	h.startLine()
	return err
}

func (h *cursorHandle) flush() (bool, error) { return h.needsDigits.Load(), h.err }

func (h *cursorHandle) verdict() error {
	if !h.needsDigits.Load() {
		return nil
	}
	return fault.New(syscall.ERANGE, "offset %s is before the partition's start", strings.TrimSpace(h.line))
}

func (h *cursorHandle) release() error {
	err := h.verdict()
	if err == nil {
		return nil
	}
	return errors.Join(err, h.undoLine())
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
