package tree

import (
	"strings"
	"syscall"
	"testing"
)

func TestCursorKeepsItsEntryAsItMoves(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/0/log", "a\nb\n")
		file, errno := f.create("t/0/cursors/c")
		f.ok(errno)
		f.holds("t/0/cursors/c", "0\n")
		f.put("t/0/cursors/c", "1\n")
		f.holds("t/0/@cursor=c", "b\n")
		if got := f.read(file); got != "1\n" || f.entry("t/0/cursors/c") != file.entry {
			f.Errorf("the file that was open reads %q, or has lost its entry", got)
		}
	})
}

func TestRefusedFirstWriteLeavesNoCursor(t *testing.T) {
	withTree(t, func(f *front) {
		file, errno := f.create("t/0/cursors/c")
		f.ok(errno)
		f.gives(f.write(file, "5\n"), syscall.ERANGE)
		f.gives(f.lookupErrno("t/0/cursors/c"), syscall.ENOENT)
	})
}

func TestRemovedCursorCannotMoveItsSuccessor(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/0/log", "a\n")
		old, errno := f.create("t/0/cursors/c")
		f.ok(errno)
		f.ok(f.remove("t/0/cursors/c", f.tree.Unlink))
		_, errno = f.create("t/0/cursors/c")
		f.ok(errno)
		f.gives(f.write(old, "1\n"), syscall.ESTALE)
		f.holds("t/0/cursors/c", "0\n")
	})
}

func TestOffsetWrittenAtPositionZeroReplacesTheLast(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/0/log", strings.Repeat("x\n", 20))
		file, errno := f.create("t/0/cursors/c")
		f.ok(errno)
		for _, offset := range []string{"1", "2"} {
			_, errno = file.Write(f.Context(), f.caller, Write{Data: []byte(offset), Position: 0, Table: ownTable})
			f.ok(errno)
			f.holds("t/0/cursors/c", offset+"\n")
		}
	})
}
