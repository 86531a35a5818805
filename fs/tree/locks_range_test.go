package tree_test

import (
	"syscall"
	"testing"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
)

func TestOneOwnersLockedRangesAreBounded(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/log", treetest.AppendOnly)
		lock := func(first, last uint64) syscall.Errno {
			_, errno := file.LockRange(f.Context(), f.Caller, tree.RangeLock{Owner: treetest.OwnTable, Kind: syscall.F_WRLCK, First: first, Last: last}, nil)
			return errno
		}
		for i := range uint64(tree.MaxLockedRanges) {
			f.OK(lock(2*i, 2*i))
		}
		const beyond = 2 * tree.MaxLockedRanges
		f.Gives(lock(beyond, beyond), syscall.ENOLCK)
		f.OK(lock(0, beyond))
	})
}
