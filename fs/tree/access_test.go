package tree

import (
	"syscall"
	"testing"

	"topicfs/internal/data/datadir"

	"golang.org/x/sys/unix"
)

func (f *front) chmod(p string, mode uint32) syscall.Errno {
	f.Helper()
	return f.tree.Change(f.caller, f.entry(p), datadir.Access{Mode: &mode}, false)
}

func TestFilesObeyLogOrConfig(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.chmod("t/0/log", 0o660))
		f.ok(f.chmod("t/config", 0o604))
		f.ok(f.chmod("t/0/stats", 0o777))
		f.gives(f.chmod("t/0/@0", 0o777), syscall.EPERM)
		for p, want := range map[string]uint32{
			"t/0/log.kv": 0o660, "t/0/@0": 0o440, "t/0/stats": 0o440, "t/0/log.replica": 0o220, "t/log.kv": 0o660,
			"t/0/ctl": 0o200, "t/0": 0o755, ".errors": 0o400,
		} {
			if attr, _ := f.lookup(p); attr.Mode&0o777 != want {
				f.Errorf("%s has mode %o, want %o", p, attr.Mode&0o777, want)
			}
		}
	})
}

func TestModesAreCheckedAtOpen(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.chmod("t/0/log", 0o640))
		f.gives(f.tree.Access(f.caller, f.entry("t/0/ctl"), unix.R_OK), syscall.EACCES)
		f.holds(".errors", "")
		f.ok(f.as(7, 1000).openErrno("t/0/log", syscall.O_RDONLY))
		f.gives(f.as(7, 1000).openErrno("t/0/log", appendOnly), syscall.EACCES)
		f.gives(f.as(7, 7).openErrno("t/0/log", syscall.O_RDONLY), syscall.EACCES)
		f.ok(f.as(0, 0).openErrno("t/0/log", appendOnly))
		f.gives(f.as(0, 0).openErrno("t/0/end", appendOnly), syscall.EACCES)
	})
}

func TestOnlyRootGivesAFileAway(t *testing.T) {
	withTree(t, func(f *front) {
		chown := datadir.Access{UID: new(uint32(7))}
		f.gives(f.tree.Change(f.caller, f.entry("t/0/log"), chown, false), syscall.EPERM)
		f.ok(f.tree.Change(Caller{}, f.entry("t/0/log"), chown, false))
		if attr, _ := f.lookup("t/0/end"); attr.UID != 7 {
			f.Errorf("end belongs to %d", attr.UID)
		}
		f.gives(f.chmod("t/0/log", 0o666), syscall.EPERM)
	})
}

func TestRangesAndCursorsAreForReadersOfLog(t *testing.T) {
	withTree(t, func(f *front) {
		f.tree.allowOther = true
		f.ok(f.chmod("t/0/log", 0o602))
		other := f.as(7, 7)
		f.gives(other.lookupErrno("t/0/@0"), syscall.EACCES)
		_, errno := other.create("t/0/cursors/c")
		f.gives(errno, syscall.EACCES)
		f.ok(f.chmod("t/0/log", 0o644))
		f.ok(other.lookupErrno("t/0/@0"))
	})
}
