package tree

import (
	"errors"
	"syscall"

	"topicfs/internal/sys/fault"
)

// errno returns what a caller gets for err, and records the cause in .errors. Every
// operation's error passes through here, except those of Access and of the verdict at close.
func (t *Tree) errno(caller Caller, path string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	errno := fault.Errno(err)
	if _, quiet := errors.AsType[unlogged](err); !quiet && errno != syscall.EINTR && !t.watchers.isNudger(caller) {
		t.journal.ReportUser(caller.UID, caller.Thread, path, err)
	}
	return errno
}

// unlogged is an error that stays out of .errors, because it is part of normal use or is
// there already.
type unlogged struct{ error }

func (u unlogged) Unwrap() error { return u.error }

var (
	errAppendOnly = fault.New(syscall.EPERM, "records can only be appended; use >> or O_APPEND")
	errMisplaced  = fault.New(syscall.EPERM, "records can only be appended; without O_APPEND, seek to the end before the first write, and never again")
	errNotFound   = unlogged{fault.New(syscall.ENOENT, "no such file")}
	// errUncached refuses a read through the page cache, which would pad a growing file
	// with NUL bytes. Programs that get it from sendfile or splice fall back to read.
	errUncached = unlogged{fault.New(syscall.EINVAL, "the file cannot be read through the page cache")}
	// errLookAgain, from an open, makes the kernel look the name up once more and open that.
	errLookAgain = unlogged{fault.New(syscall.ESTALE, "the name shows other records now; open it again")}
)
