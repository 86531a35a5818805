package node_test

import (
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
	"topicfs/internal/data/datadir"
)

func TestFilesObeyLogOrConfig(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Chmod("t/0/log", 0o660))
		f.OK(f.Chmod("t/config", 0o604))
		f.OK(f.Chmod("t/0/stats", 0o777))
		f.Gives(f.Chmod("t/0/@0", 0o777), syscall.EPERM)
		for p, want := range map[string]uint32{
			"t/0/log.kv": 0o660, "t/0/@0": 0o440, "t/0/stats": 0o440, "t/0/log.replica": 0o220, "t/log.kv": 0o660,
			"t/0/ctl": 0o200, "t/0": 0o755, ".errors": 0o400,
		} {
			if attr, _ := f.Lookup(p); attr.Mode&0o777 != want {
				f.Errorf("%s has mode %o, want %o", p, attr.Mode&0o777, want)
			}
		}
	})
}

func TestModesAreCheckedAtOpen(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Chmod("t/0/log", 0o640))
		f.Gives(f.Tree.Access(f.Caller, f.Entry("t/0/ctl"), unix.R_OK), syscall.EACCES)
		f.Holds(".errors", "")
		f.OK(f.As(7, 1000).OpenErrno("t/0/log", syscall.O_RDONLY))
		f.Gives(f.As(7, 1000).OpenErrno("t/0/log", treetest.AppendOnly), syscall.EACCES)
		f.Gives(f.As(7, 7).OpenErrno("t/0/log", syscall.O_RDONLY), syscall.EACCES)
		f.OK(f.As(0, 0).OpenErrno("t/0/log", treetest.AppendOnly))
		f.Gives(f.As(0, 0).OpenErrno("t/0/end", treetest.AppendOnly), syscall.EACCES)
	})
}

func TestOnlyRootGivesAFileAway(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		chown := datadir.Access{UID: new(uint32(7))}
		f.Gives(f.Tree.Change(f.Caller, f.Entry("t/0/log"), chown, false), syscall.EPERM)
		f.OK(f.Tree.Change(tree.Caller{}, f.Entry("t/0/log"), chown, false))
		if attr, _ := f.Lookup("t/0/end"); attr.UID != 7 {
			f.Errorf("end belongs to %d", attr.UID)
		}
		f.Gives(f.Chmod("t/0/log", 0o666), syscall.EPERM)
	})
}

func TestRangesAndCursorsAreForReadersOfLog(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Options.Policy.AllowOther = true
		f.OK(f.Chmod("t/0/log", 0o602))
		other := f.As(7, 7)
		f.Gives(other.LookupErrno("t/0/@0"), syscall.EACCES)
		_, errno := other.Create("t/0/cursors/c")
		f.Gives(errno, syscall.EACCES)
		f.OK(f.Chmod("t/0/log", 0o644))
		f.OK(other.LookupErrno("t/0/@0"))
	})
}
