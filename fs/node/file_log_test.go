package node_test

import (
	"syscall"
	"testing"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
)

func TestLogThatShrankSinceItsLookupTakesAWriteOnlyAtItsEnd(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\nb\nc\n")
		lookedUp := f.Entry("t/0/log")
		f.Put("t/0/ctl", "delete-before 2\n")
		file, errno := f.Tree.Open(f.Caller, lookedUp, syscall.O_RDWR)
		f.OK(errno)
		defer file.Release()

		writeAt := func(position int64) syscall.Errno {
			_, errno := file.Write(f.Context(), f.Caller, tree.Write{Data: []byte("d\n"), Position: position, Flags: syscall.O_RDWR})
			return errno
		}
		f.Gives(writeAt(0), syscall.EPERM)
		attr, errno := f.Tree.Stat(f.Context(), f.Caller, lookedUp)
		f.OK(errno)
		f.OK(writeAt(attr.Size))
		f.Holds("t/0/log", "c\nd\n")
	})
}
