package tree

import (
	"syscall"
	"testing"
)

func TestOneOwnersLockedRangesAreBounded(t *testing.T) {
	withTree(t, func(f *front) {
		file := f.open("t/0/log", appendOnly)
		lock := func(first, last uint64) syscall.Errno {
			_, errno := file.LockRange(f.Context(), f.caller, RangeLock{Owner: ownTable, Kind: syscall.F_WRLCK, First: first, Last: last}, nil)
			return errno
		}
		for i := range uint64(maxLockedRanges) {
			f.ok(lock(2*i, 2*i))
		}
		const beyond = 2 * maxLockedRanges
		f.gives(lock(beyond, beyond), syscall.ENOLCK)
		f.ok(lock(0, beyond))
	})
}
