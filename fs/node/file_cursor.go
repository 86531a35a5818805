package node

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/syntax/charset"
	"topicfs/internal/sys/fault"
)

// cursorFile is one cursor. It keeps its node when its offset changes, so that its flock stays in force.
type cursorFile struct {
	parent *cursorsDir
	name   string

	mu    sync.Mutex // mu guards state.
	state cursorState
}

type cursorState struct {
	// Offset and Time are the cursor as it was last read.
	Offset  int64     `cbor:"offset,omitempty"`
	Time    savedTime `cbor:"time,omitempty"`
	Removed bool      `cbor:"removed,omitempty"`
	// Written means that some open file has written an offset.
	Written bool `cbor:"written,omitempty"`
}

var (
	_ tree.File      = (*cursorFile)(nil)
	_ tree.Reopener  = (*cursorFile)(nil)
	_ tree.Guard     = (*cursorFile)(nil)
	_ tree.LockGuard = (*cursorFile)(nil)
	_ tree.Saver     = (*cursorFile)(nil)
	_ tree.Reader    = (*cursorHandle)(nil)
	_ tree.Writer    = (*cursorHandle)(nil)
	_ tree.Saver     = (*cursorHandle)(nil)
)

func (*cursorFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadWrite, Listed: true, IgnoresTruncation: true, KeepsNode: true}
}

func (f *cursorFile) Rights() access.Rights { return f.parent.Rights().Only(modeReadWrite) }

// Permit keeps out those who may not read the log. The cursor's mode cannot, as it already shows the rights of cursors/.
func (f *cursorFile) Permit(user access.User, _ uint32) error { return f.parent.dir.permitReader(user) }

// ClaimLock refuses a flock while a consumer group of the same name has members, and keeps such a group out otherwise.
func (f *cursorFile) ClaimLock() <-chan struct{} { return f.parent.dir.commons.ClaimForLock(f.name) }
func (f *cursorFile) ReleaseLock()               { f.parent.dir.commons.ReleaseLock(f.name) }

func (f *cursorFile) Save() any {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

func init() {
	tree.RegisterKind("cursor", func(s cursorState, parent *cursorsDir, name string) (tree.Node, error) {
		return &cursorFile{parent: parent, name: name, state: s}, nil
	})
}

func (f *cursorFile) isRemoved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state.Removed
}

func (f *cursorFile) markRemoved() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state.Removed = true
}

// current returns the file's content. For a removed cursor, that is the last offset that was seen.
func (f *cursorFile) current() (text, error) {
	cursor, err := f.parent.owner.Cursor(f.name)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.state.Removed || errors.Is(err, syscall.ENOENT):
		f.state.Removed = true
		err = nil
	case err == nil:
		f.state.Offset = cursor.Offset
		f.state.Time = saveTime(cursor.Saved)
	}
	return text{strconv.FormatInt(f.state.Offset, 10) + "\n", f.state.Time}, err
}

func (f *cursorFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	t, err := f.current()
	return int64(len(t.Content)), t.Time.time(), err
}

// move saves an offset, and returns how the cursor was before.
func (f *cursorFile) move(offset int64) (before cursorState, err error) {
	if _, err := f.current(); err != nil {
		return before, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	before = f.state
	if before.Removed {
		return before, fault.New(syscall.ESTALE, "the cursor was removed while this file was open")
	}
	if err := f.parent.owner.SetCursor(f.name, offset); err != nil {
		return before, err
	}
	f.state.Written = true
	return before, nil
}

func (f *cursorFile) undoMove(before cursorState) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Removed {
		return nil
	}
	f.state.Written = before.Written
	return f.parent.owner.SetCursor(f.name, before.Offset)
}

// undoCreation removes a new cursor whose first write was refused. If it stayed at the
// start, its consumer would read every record again.
func (f *cursorFile) undoCreation() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Written || f.state.Removed {
		return nil
	}
	err := f.parent.owner.RemoveCursor(f.name)
	f.state.Removed = err == nil
	return err
}

// canGrowIntoRange reports whether more digits after those of offset could give an offset that the partition has.
func (f *cursorFile) canGrowIntoRange(ctx context.Context, offset int64) bool {
	if offset == 0 { // A 0 is far more often a whole offset than a leading zero.
		return false
	}
	status, err := f.parent.owner.Status(ctx)
	if err != nil {
		return false
	}
	// Each step takes a digit off the bounds, because adding a digit to offset could overflow.
	for start, end := status.Start/10, status.End/10; end > 0; start, end = start/10, end/10 {
		if start <= offset && offset <= end {
			return true
		}
	}
	return false
}

// cursorHandle moves the cursor to each offset that is written to it. A write need not end its line, so the
// digits so far take effect at once, and a later write may add to them.
type cursorHandle struct {
	node *cursorFile
	file *tree.OpenFile
	err  error
	cursorHandleState
}

type cursorHandleState struct {
	// Shown is what reads give.
	Shown textHandle `cbor:"shown,omitempty"`
	// Created means that this open made the cursor.
	Created bool            `cbor:"created,omitempty"`
	Decoder charset.Decoder `cbor:"decoder,omitempty"`
	// Line is the unfinished line.
	Line string `cbor:"line,omitempty"`
	// Before is how the cursor was before a part of that line moved it, or nil if none has.
	Before *cursorState `cbor:"before,omitempty"`
	// NeedsDigits means that the line so far is an offset before the partition's start.
	NeedsDigits bool `cbor:"needs_digits,omitempty"`
}

func (f *cursorFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	t, err := f.current()
	return &cursorHandle{f, file, nil, cursorHandleState{Shown: textHandle(t.Content), Created: file.Created()}}, err
}

type savedCursorHandle struct {
	State cursorHandleState `cbor:"state,omitempty"`
	Err   *tree.SavedError  `cbor:"err,omitempty"`
}

func (h *cursorHandle) Save() any {
	return savedCursorHandle{h.cursorHandleState, tree.SaveError(h.err)}
}

func (f *cursorFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedCursorHandle](saved)
	return &cursorHandle{f, file, s.Err.Restore(), s.State}, err
}

// Read fetches the offset when the first byte is read, and not at the open,
// so that whoever opens, locks and then reads gets what the lock's last holder saved.
func (h *cursorHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if r.Position == 0 {
		t, err := h.node.current()
		if err != nil {
			return tree.Reply{}, err
		}
		h.Shown = textHandle(t.Content)
		h.file.Save()
	}
	return h.Shown.Read(ctx, r)
}

func (h *cursorHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	if h.err != nil {
		return 0, h.err
	}
	if w.Position == 0 { // The writer has gone back to overwrite the offset.
		h.Decoder = charset.Decoder{}
		h.startLine()
	}
	for piece := range strings.Lines(string(h.Decoder.Next(w.Data))) {
		h.Line += piece
		h.err = h.applyLine(ctx)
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
	h.Line = ""
	h.Before = nil
	h.NeedsDigits = false
}

// applyLine moves the cursor to the offset that the line has so far.
func (h *cursorHandle) applyLine(ctx context.Context) error {
	const longestLine = 4096
	number := strings.TrimSpace(h.Line)
	isBlank := number == ""
	offset, err := strconv.ParseUint(number, 10, 63)
	if len(h.Line) > longestLine || err != nil && !isBlank {
		return fault.New(syscall.EINVAL, "%.40q is no offset; write a whole number, such as what `cat @end.offset` prints", number)
	}
	if isBlank {
		return nil
	}
	before, err := h.node.move(int64(offset))
	endsInDigit := strings.HasSuffix(h.Line, number)
	h.NeedsDigits = errors.Is(err, syscall.ERANGE) && endsInDigit && h.node.canGrowIntoRange(ctx, int64(offset))
	if h.NeedsDigits {
		return nil
	}
	if err == nil && h.Before == nil {
		h.Before = &before
	}
	return err
}

// undoLine leaves the cursor as it was before a line that is refused.
func (h *cursorHandle) undoLine() error {
	var err error
	if h.Before != nil {
		err = h.node.undoMove(*h.Before)
	}
	if h.Created {
		h.Created = false
		err = errors.Join(err, h.node.undoCreation())
	}
	h.startLine()
	return err
}

func (h *cursorHandle) errBeforeStart() error {
	return fault.New(syscall.ERANGE, "offset %s is before the partition's start", strings.TrimSpace(h.Line))
}

func (h *cursorHandle) Flush(c tree.Close) (bool, error) {
	if h.err == nil && h.NeedsDigits && hasFinishedWriting(h.file, c) {
		return true, h.errBeforeStart()
	}
	return h.NeedsDigits, h.err
}

func (h *cursorHandle) Closing() tree.Closing {
	if h.NeedsDigits {
		return tree.CloseChanges
	}
	return tree.CloseIsQuick
}

func (h *cursorHandle) Release() error {
	if !h.NeedsDigits {
		return nil
	}
	err := h.errBeforeStart()
	return errors.Join(err, h.undoLine())
}
