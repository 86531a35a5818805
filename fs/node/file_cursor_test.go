package node_test

import (
	"strings"
	"syscall"
	"testing"

	"topicfs/fs/node"
	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
	"topicfs/internal/sys/handover"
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

// dyingStore keeps no more changes once its process counts as dead.
type dyingStore struct {
	handover.Store
	isDead func() bool
}

func (s dyingStore) Apply(changes ...handover.Change) {
	if !s.isDead() {
		s.Store.Apply(changes...)
	}
}

func TestCountIsAddedOnceThoughTheWorkerDiesAfterTheMove(t *testing.T) {
	for _, path := range []string{"t/0/cursors/c", "t/cursors/c"} {
		treetest.Run(t, func(f *treetest.Mount) {
			topic, _ := f.Options.Store.Topic("t")
			offset := func() int64 { return topic.LoadedPartition(0).AllCursors()["c"].Offset }
			f.Put("t/0/log", "a\nb\nc\nd\n")
			saved := f.Options.Handover
			f.Options.Handover = dyingStore{saved, func() bool { return offset() > 0 }}
			f.Restart()
			file, errno := f.Create(path)
			f.OK(errno)
			f.Caller.Request = 7
			f.OK(f.Write(file, "+1\n+1\n"))

			f.Options.Handover = saved
			f.Tree = node.NewTree(f.Options)
			f.Tree.Restore(func(request uint64) bool { return request == 7 }, func(*tree.Entry) {})
			f.OK(f.Write(f.Tree.OpenFile(file.ID), "+1\n+1\n"))
			if offset() != 2 {
				f.Errorf("%s is at %d, want 2", path, offset())
			}
		})
	}
}
