package segmentset

import (
	"syscall"

	"topicfs/internal/sys/fault"
)

var (
	// ErrRemoved comes from any use of a topic or a partition after its removal.
	ErrRemoved = fault.New(syscall.ESTALE, "it was removed")
	// ErrChangedMeanwhile comes from an open file that no longer fits the log.
	ErrChangedMeanwhile = fault.New(syscall.ESTALE, "a restored reader does not fit the log")
)

// RangeError is for an offset outside a partition, or a range that ends before it
// starts. It matches syscall.ERANGE.
type RangeError struct {
	// Start and End are the partition's at that moment.
	Start, End int64
	cause      error
}

func (e *RangeError) Error() string { return e.cause.Error() }

func (e *RangeError) Unwrap() error { return e.cause }

func OutOfRange(start, end int64, format string, args ...any) error {
	return &RangeError{start, end, fault.New(syscall.ERANGE, format, args...)}
}

// OvertakenError comes from a reader whose next records were removed more than
// file.delete.delay.ms ago. It matches syscall.ESTALE.
type OvertakenError struct {
	// Resume is the offset at which a new reader can go on.
	Resume int64
	cause  error
}

func (e *OvertakenError) Error() string { return e.cause.Error() }

func (e *OvertakenError) Unwrap() error { return e.cause }

// overtaken is the error for a reader that wanted offset, in a partition that now starts at start.
func overtaken(offset, start int64) error {
	if offset < start {
		return &OvertakenError{start, fault.New(syscall.ESTALE, "offset %d was deleted while this file was open; go on from @%d", offset, start)}
	}
	return &OvertakenError{offset, fault.New(syscall.ESTALE, "the records were compacted while this file was open and idle; go on from @%d", offset)}
}
