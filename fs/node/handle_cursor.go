package node

import (
	"context"
	"errors"
	"maps"
	"strings"
	"syscall"

	"topicfs/fs/tree"
	"topicfs/internal/syntax/charset"
	"topicfs/internal/sys/fault"
)

// cursorOffsets has a cursor's offset by partition. A partition that lacks the cursor is left out.
type cursorOffsets map[int]int64

// cursor is the cursor of one partition, or those of one name in all of a topic's partitions.
type cursor interface {
	// current returns the file's content.
	current(ctx context.Context) (text, error)
	// locate returns where the cursor is, and whether an open file has written that.
	locate(ctx context.Context) (cursorMark, error)
	// plan returns where a line moves the cursor, which is at from. It changes nothing.
	plan(ctx context.Context, line string, from cursorOffsets) (cursorOffsets, error)
	// canBeMended reports whether more bytes could make a good line of one that was refused with err.
	canBeMended(ctx context.Context, line string, err error) bool
	move(ctx context.Context, to cursorOffsets) error
	undoMove(before cursorMark) error
	// undoCreation removes a new cursor whose first write was refused. If it stayed at the
	// start, its consumer would read every record again.
	undoCreation() error
}

// cursorMark is how a cursor was at one moment.
type cursorMark struct {
	Offsets cursorOffsets `cbor:"offsets,omitempty"`
	// Written means that some open file had moved it.
	Written bool `cbor:"written,omitempty"`
}

// cursorHandle moves a cursor to each point that is written to it. A write need not end its line, so the
// text so far takes effect at once, and a later write may add to it.
type cursorHandle struct {
	cursor cursor
	file   *tree.OpenFile
	err    error
	// unfinished is why the line so far is no good, if more bytes could mend it.
	unfinished error
	cursorHandleState
}

var (
	_ tree.Reader = (*cursorHandle)(nil)
	_ tree.Writer = (*cursorHandle)(nil)
	_ tree.Saver  = (*cursorHandle)(nil)
)

type cursorHandleState struct {
	// Shown is what reads give.
	Shown textHandle `cbor:"shown,omitempty"`
	// Created means that this open made the cursor.
	Created bool            `cbor:"created,omitempty"`
	Decoder charset.Decoder `cbor:"decoder,omitempty"`
	// Line is the unfinished line.
	Line string `cbor:"line,omitempty"`
	// Before is how the cursor was before a part of that line moved it, or nil if none has.
	Before *cursorMark `cbor:"before,omitempty"`
	// Request is the latest write, and Found is how that found the cursor.
	Request uint64     `cbor:"request,omitempty"`
	Found   cursorMark `cbor:"found,omitempty"`
}

func openCursor(c cursor, file *tree.OpenFile) (tree.Handle, error) {
	t, err := c.current(context.Background())
	state := cursorHandleState{Shown: textHandle(t.Content), Created: file.Created()}
	return &cursorHandle{cursor: c, file: file, cursorHandleState: state}, err
}

type savedCursorHandle struct {
	State      cursorHandleState `cbor:"state,omitempty"`
	Err        *tree.SavedError  `cbor:"err,omitempty"`
	Unfinished *tree.SavedError  `cbor:"unfinished,omitempty"`
}

func (h *cursorHandle) Save() any {
	return savedCursorHandle{h.cursorHandleState, tree.SaveError(h.err), tree.SaveError(h.unfinished)}
}

func reopenCursor(c cursor, file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedCursorHandle](saved)
	return &cursorHandle{c, file, s.Err.Restore(), s.Unfinished.Restore(), s.State}, err
}

// Read fetches the offset when the first byte is read, and not at the open,
// so that whoever opens, locks and then reads gets what the lock's last holder saved.
func (h *cursorHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if r.Position == 0 {
		t, err := h.cursor.current(context.WithoutCancel(ctx))
		if err != nil {
			return tree.Reply{}, err
		}
		h.Shown = textHandle(t.Content)
		h.file.Save()
	}
	return h.Shown.Read(ctx, r)
}

// Write ignores signals, since a caller that was interrupted would write +1 again.
func (h *cursorHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	if h.err != nil {
		return 0, h.err
	}
	h.err = h.write(context.WithoutCancel(ctx), w)
	if h.err != nil {
		return 0, errors.Join(h.err, h.undoLine())
	}
	return len(w.Data), nil
}

func (h *cursorHandle) write(ctx context.Context, w tree.Write) error {
	if err := h.noteFound(ctx, w.Caller.Request); err != nil {
		return err
	}
	if w.Position == 0 { // The writer has gone back to overwrite the offset.
		h.Decoder = charset.Decoder{}
		h.startLine()
	}
	now := h.Found
	for piece := range strings.Lines(string(h.Decoder.Next(w.Data))) {
		h.Line += piece
		if err := h.applyLine(ctx, &now); err != nil {
			return err
		}
		if strings.HasSuffix(piece, "\n") {
			h.startLine()
		}
	}
	return nil
}

// noteFound saves where the cursor is before a write moves it. If this process dies, the next one makes the write
// again from there, so +1 is not added twice.
func (h *cursorHandle) noteFound(ctx context.Context, request uint64) error {
	if request == h.Request && h.file.Tree().IsRepeat(request) {
		return nil
	}
	found, err := h.cursor.locate(ctx)
	if err != nil {
		return err
	}
	h.Request = request
	h.Found = found
	h.file.Save()
	return nil
}

func (h *cursorHandle) startLine() {
	h.Line = ""
	h.Before = nil
	h.unfinished = nil
}

// applyLine moves the cursor to the point that the line has so far, and brings now up to date.
func (h *cursorHandle) applyLine(ctx context.Context, now *cursorMark) error {
	const longestLine = 4096
	line := strings.TrimSpace(h.Line)
	if len(h.Line) > longestLine {
		return fault.New(syscall.EINVAL, "%.40q is no point, as it has over %d bytes", line, longestLine)
	}
	if line == "" {
		return nil
	}
	before := h.Before
	if before == nil {
		before = new(*now)
	}
	to, err := h.cursor.plan(ctx, line, before.Offsets)
	h.unfinished = nil
	if err != nil {
		if strings.HasSuffix(h.Line, "\n") || !h.cursor.canBeMended(ctx, strings.TrimLeft(h.Line, " \t"), err) {
			return err
		}
		h.unfinished = err
		return nil
	}
	h.Before = before // A move that fails may have reached some partitions.
	if err := h.cursor.move(ctx, to); err != nil {
		return err
	}
	moved := cursorOffsets{}
	maps.Copy(moved, now.Offsets)
	maps.Copy(moved, to)
	*now = cursorMark{Offsets: moved, Written: true}
	return nil
}

// undoLine leaves the cursor as it was before a line that is refused.
func (h *cursorHandle) undoLine() error {
	var err error
	if h.Before != nil {
		err = h.cursor.undoMove(*h.Before)
	}
	if h.Created {
		h.Created = false
		err = errors.Join(err, h.cursor.undoCreation())
	}
	h.startLine()
	return err
}

func (h *cursorHandle) Flush(c tree.Close) (bool, error) {
	if h.err == nil && h.unfinished != nil && hasFinishedWriting(h.file, c) {
		return true, h.unfinished
	}
	return h.unfinished != nil, h.err
}

func (h *cursorHandle) Closing() tree.Closing {
	if h.unfinished != nil {
		return tree.CloseChanges
	}
	return tree.CloseIsQuick
}

func (h *cursorHandle) Release() error {
	err := h.unfinished
	if err == nil {
		return nil
	}
	return errors.Join(err, h.undoLine())
}
