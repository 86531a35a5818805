package segmentset

import (
	"errors"
	"syscall"

	"topicfs/engine/segment"
	"topicfs/internal/sys/fault"
)

var (
	// ErrRemoved comes from any use of a topic or a partition after its removal.
	ErrRemoved = fault.New(syscall.ESTALE, "it was removed")
	// ErrChangedMeanwhile comes from a file that was open before a restart, if the log no longer has the bytes that it showed.
	ErrChangedMeanwhile = fault.New(syscall.ESTALE, "a restored reader does not fit the log")
)

// RangeError is for an offset outside a partition, or a range that ends before it starts. It matches syscall.ERANGE.
type RangeError struct {
	// Start and End are the partition's offsets at the time of the error.
	Start, End int64
	cause      error
}

func (e *RangeError) Error() string { return e.cause.Error() }
func (e *RangeError) Unwrap() error { return e.cause }

// OutOfRange returns a *RangeError with a message, for a partition that has the offsets [start, end).
func OutOfRange(start, end int64, format string, args ...any) error {
	return &RangeError{start, end, fault.New(syscall.ERANGE, format, args...)}
}

// PastTheEnd returns the *RangeError for an offset above a partition's end.
func PastTheEnd(offset, start, end int64) error {
	return OutOfRange(start, end, "offset %d is past the end, which is @%d", offset, end)
}

// CheckRange returns nil if a reader may start on the offsets [from, to). to may lie past the end.
func (set *Set) CheckRange(from, to int64) error {
	start, end := set.Start(), set.End()
	switch {
	case from < start && set.Shared.startHint != "":
		return OutOfRange(start, end, "offset %d is before the replica's start at @%d; %s", from, start, set.Shared.startHint)
	case from < start:
		return OutOfRange(start, end, "offset %d was deleted; the oldest is @%d", from, start)
	case from > end:
		return PastTheEnd(from, start, end)
	case to < from:
		return OutOfRange(start, end, "the range ends at offset %d, before it starts at %d", to, from)
	}
	return set.Dir.Readable()
}

// OvertakenError comes from a reader whose next records were removed more than file.delete.delay.ms ago.
// It matches syscall.ESTALE.
type OvertakenError struct {
	// Resume is the offset at which a new reader can go on.
	Resume int64
	cause  error
}

func (e *OvertakenError) Error() string { return e.cause.Error() }
func (e *OvertakenError) Unwrap() error { return e.cause }

// ReadError returns the error for the user, when err has stopped a reader at offset. It turns
// segment.ErrGone into an *OvertakenError, and notes any damage for the partition's statistics.
func (set *Set) ReadError(err error, offset int64) error {
	if d, ok := errors.AsType[*segment.DamageError](err); ok {
		return set.Dir.NoteDamage(d)
	}
	if !errors.Is(err, segment.ErrGone) {
		return err
	}
	if start := set.Start(); offset < start {
		return &OvertakenError{start, fault.New(syscall.ESTALE, "offset %d was deleted while this file was open; go on from @%d", offset, start)}
	}
	return &OvertakenError{offset, fault.New(syscall.ESTALE, "the records were compacted while this file was open and idle; go on from @%d", offset)}
}
