package node

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/syntax/name"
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
	_ cursor         = (*cursorFile)(nil)
)

var errCursorRemoved = fault.New(syscall.ESTALE, "the cursor was removed while this file was open")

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
func (f *cursorFile) current(context.Context) (text, error) {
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

func (f *cursorFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	t, err := f.current(ctx)
	return int64(len(t.Content)), t.Time.time(), err
}

func (f *cursorFile) Open(file *tree.OpenFile) (tree.Handle, error) { return openCursor(f, file) }

func (f *cursorFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	return reopenCursor(f, file, saved)
}

func (f *cursorFile) number() int { return f.parent.dir.number }

func (f *cursorFile) locate(ctx context.Context) (cursorMark, error) {
	if _, err := f.current(ctx); err != nil {
		return cursorMark{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Removed {
		return cursorMark{}, errCursorRemoved
	}
	return cursorMark{cursorOffsets{f.number(): f.state.Offset}, f.state.Written}, nil
}

func (f *cursorFile) plan(ctx context.Context, line string, from cursorOffsets) (cursorOffsets, error) {
	point, err := name.ParseMove(line, time.Now())
	if err != nil {
		return nil, err
	}
	offset, err := cursorTarget(ctx, f.parent.owner, point, from[f.number()])
	return cursorOffsets{f.number(): offset}, err
}

func (f *cursorFile) canBeMended(ctx context.Context, line string, err error) bool {
	return canBecomePoint(ctx, f.parent.owner, line, err)
}

func (f *cursorFile) move(_ context.Context, to cursorOffsets) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Removed {
		return errCursorRemoved
	}
	if err := f.parent.owner.SetCursor(f.name, to[f.number()]); err != nil {
		return err
	}
	f.state.Written = true
	return nil
}

func (f *cursorFile) undoMove(before cursorMark) error {
	if _, err := f.current(context.Background()); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Removed {
		return nil
	}
	f.state.Written = before.Written
	offset := before.Offsets[f.number()]
	if offset == f.state.Offset {
		return nil
	}
	return f.parent.owner.SetCursor(f.name, offset)
}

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
