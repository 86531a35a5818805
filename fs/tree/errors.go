package tree

import (
	"errors"
	"syscall"

	"topicfs/engine/segmentset"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

var (
	// ErrNotFound is the ordinary failure of a look-up.
	ErrNotFound = Unlogged(fault.New(syscall.ENOENT, "no such file"))
	// ErrGone is for a file whose topic or partition has been removed.
	ErrGone = fault.Of(segmentset.ErrRemoved, "it was removed")
	// ErrAppendOnly refuses what would change or cut the bytes of a log.
	ErrAppendOnly = fault.New(syscall.EPERM, "records can only be appended; use >> or O_APPEND")
	// ErrUncached refuses a read through the page cache, which would pad a growing file
	// with NUL bytes. Programs that get it from sendfile or splice fall back to read.
	ErrUncached = Unlogged(fault.New(syscall.EINVAL, "the file cannot be read through the page cache"))
	// ErrLookAgain, from an open, makes the kernel look the name up once more and open what it finds.
	ErrLookAgain = Unlogged(fault.New(syscall.ESTALE, "the name shows other records now; open it again"))

	errFatal = fault.New(syscall.EIO, "the daemon kept dying while it served this request, so it gave the request up, perhaps half done; its log says more")
)

// Unlogged marks an error that stays out of .errors, because it is part of normal use or is reported elsewhere.
// It returns nil for nil.
func Unlogged(err error) error {
	if err == nil {
		return nil
	}
	return unlogged{err}
}

type unlogged struct{ error }

func (u unlogged) Unwrap() error { return u.error }

func isUnlogged(err error) bool {
	_, is := errors.AsType[unlogged](err)
	return is
}

// errno returns what a caller gets for err, and records the cause in .errors.
func (t *Tree) errno(caller Caller, path string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	errno := fault.Errno(err)
	if !isUnlogged(err) && errno != syscall.EINTR && !t.isNudger(caller) {
		t.services.Journal.ReportUser(caller.UID, caller.Thread, path, err)
	}
	return errno
}

// SavedError is an error as the next process gets it: its errno, and its text with any advice.
type SavedError struct {
	Errno int    `cbor:"errno,omitempty"`
	Text  string `cbor:"text,omitempty"`
}

// SaveError returns nil for nil.
func SaveError(err error) *SavedError {
	if err == nil {
		return nil
	}
	return &SavedError{int(fault.Errno(err)), monitor.ErrorText(err)}
}

// Restore undoes SaveError.
func (s *SavedError) Restore() error {
	if s == nil {
		return nil
	}
	return fault.New(syscall.Errno(s.Errno), "%s", s.Text)
}
