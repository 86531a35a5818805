package tree

import (
	"errors"
	"syscall"

	"topicfs/engine"
	"topicfs/internal/admit"
	"topicfs/internal/datadir"
	"topicfs/internal/fault"
)

// errno returns what a caller gets for err, and records the cause in .errors. Every
// operation's error passes through here, except those of Access and of the verdict at close.
func (t *Tree) errno(caller Caller, path string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	errno := fault.Errno(err)
	if _, quiet := errors.AsType[unlogged](err); !quiet && errno != syscall.EINTR && !t.watchers.isNudger(caller) {
		t.journal.add(caller, path, err)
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

// advice says what a user at a shell can do about an error from the layers below,
// which know nothing of flags or of the mount's files.
var advice = []struct {
	about error
	text  string
}{
	{engine.ErrLocked, "stop that one, or choose another directory with --data"},
	{engine.ErrNoCursor, "`touch cursors/NAME` makes one"},
	{engine.ErrHasRecords, "`echo delete-before end > ctl` deletes them"},
	{engine.ErrOpenTransaction, "copy the rest of it to log.replica, or give it up with `echo abort-transactions > ctl`"},
	{engine.ErrFailed, "check the disk, then mount again"},
	{admit.ErrNoKey, "write to log.kv or log.jsonl"},
	{admit.ErrKeepsOffsets, "copy it through log.replica, or its records through log.jsonl"},
	{datadir.ErrDiskFull, "make room, or delete records with retention.bytes or delete-before"},
	{datadir.ErrOverQuota, "`topicfs reload --max-bytes SIZE` changes the limit"},
	{datadir.ErrBrokerDir, "read it with --read-only, or take it over with --adopt"},
	{datadir.ErrPartitionDir, "give --data its parent"},
	{datadir.ErrOtherContent, "choose an empty directory with --data"},
	{datadir.ErrReplica, "mount it with --brokers or --read-only, or choose another directory with --data"},
	{datadir.ErrNoReplica, "choose another directory with --data"},
	{datadir.ErrNoLogs, "name the directory given to --data, not the mount point"},
	{datadir.ErrNotAdopted, "a broker's must first be mounted with --adopt"},
	{datadir.ErrUnsyncable, "check the disk, or mount with --read-only"},
	{datadir.ErrDefaultsLost, "mount with --set retention.ms= to turn it on"},
	{datadir.ErrSettingsLost, "write its config to change that"},
	{datadir.ErrShortSegment, "run topicfs verify"},
}

// ErrorText is how an error reads to a user: its cause, and then any advice.
func ErrorText(err error) string {
	text := err.Error()
	for _, a := range advice {
		if errors.Is(err, a.about) {
			text += "; " + a.text
		}
	}
	return text
}
