package node_test

import (
	"strings"
	"syscall"
	"testing"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
)

func TestCursorKeepsItsEntryAsItMoves(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\nb\n")
		file, errno := f.Create("t/0/cursors/c")
		f.OK(errno)
		f.Holds("t/0/cursors/c", "0\n")
		f.Put("t/0/cursors/c", "1\n")
		f.Holds("t/0/@cursor=c", "b\n")
		if got := f.Read(file); got != "1\n" || f.Entry("t/0/cursors/c") != file.Entry() {
			f.Errorf("the file that was open reads %q, or has lost its entry", got)
		}
	})
}

func TestRefusedFirstWriteLeavesNoCursor(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file, errno := f.Create("t/0/cursors/c")
		f.OK(errno)
		f.Gives(f.Write(file, "5\n"), syscall.ERANGE)
		f.Gives(f.LookupErrno("t/0/cursors/c"), syscall.ENOENT)
	})
}

func TestRemovedCursorCannotMoveItsSuccessor(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\n")
		old, errno := f.Create("t/0/cursors/c")
		f.OK(errno)
		f.OK(f.Remove("t/0/cursors/c", f.Tree.Unlink))
		_, errno = f.Create("t/0/cursors/c")
		f.OK(errno)
		f.Gives(f.Write(old, "1\n"), syscall.ESTALE)
		f.Holds("t/0/cursors/c", "0\n")
	})
}

func TestOffsetWrittenAtPositionZeroReplacesTheLast(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", strings.Repeat("x\n", 20))
		file, errno := f.Create("t/0/cursors/c")
		f.OK(errno)
		for _, offset := range []string{"1", "2"} {
			_, errno = file.Write(f.Context(), f.Caller, tree.Write{Data: []byte(offset), Position: 0, Table: treetest.OwnTable})
			f.OK(errno)
			f.Holds("t/0/cursors/c", offset+"\n")
		}
	})
}
