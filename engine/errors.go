package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"topicfs/internal/sys/fault"
)

// Each error here also matches, under errors.Is, the errno that is given with it.
// The disk's own errors are passed on wrapped, so a full one matches syscall.ENOSPC.
var (
	// ErrInvalid is for a name, setting, record or batch that is malformed or not allowed.
	ErrInvalid error = syscall.EINVAL
	// ErrTooLarge is for a record or batch that is over max.message.bytes or another limit.
	ErrTooLarge error = syscall.EMSGSIZE

	// ErrLocked comes from Open while another store or a broker uses the directory.
	ErrLocked = fault.New(syscall.EBUSY, "the data directory is in use")
	// ErrClosed comes from any use of a store after its Close.
	ErrClosed = fault.New(syscall.EIO, "the store is closed")
	// ErrReadOnly comes from any change to a store opened with Options.ReadOnly.
	ErrReadOnly = fault.New(syscall.EROFS, "the store is read-only")

	// ErrNoTopic, ErrNoPartition and ErrNoCursor are for a name that does not exist.
	ErrNoTopic     = fault.New(syscall.ENOENT, "there is no such topic")
	ErrNoPartition = fault.New(syscall.ENOENT, "there is no such partition")
	ErrNoCursor    = fault.New(syscall.ENOENT, "there is no such cursor")
	// ErrNoKey means that a key has no record, or that its last is a tombstone.
	ErrNoKey = fault.New(syscall.ENOENT, "there is no such key")
	// ErrEndMoved comes from an append at an offset that is not the end.
	ErrEndMoved = fault.New(syscall.EEXIST, "the partition does not end there")
	// ErrExists comes from creating a topic or a partition a second time.
	ErrExists = fault.New(syscall.EEXIST, "it exists")
	// ErrHasPartitions and ErrHasRecords come from removing a topic or a partition that is not empty.
	ErrHasPartitions = fault.New(syscall.ENOTEMPTY, "the topic has partitions")
	ErrHasRecords    = fault.New(syscall.ENOTEMPTY, "the partition holds records")
	// ErrTooManyCursors comes from SetCursor for a new name, once a partition has 1,000.
	ErrTooManyCursors = fault.New(syscall.ENOSPC, "the partition has too many cursors")
	// ErrRemoved comes from any use of a topic or a partition after its removal.
	ErrRemoved = fault.New(syscall.ESTALE, "it was removed")

	// ErrRecordsLost matches each report, to Options.Report, of records that loading has left out.
	ErrRecordsLost = fault.New(syscall.EIO, "records were lost")
	// ErrScattered comes from ViewReader.Extent for bytes that only ReadAt can give.
	ErrScattered = fault.New(syscall.ENOTSUP, "the batches do not follow each other in their segment")

	// ErrOpenTransaction comes from an append that readers would not see, because a
	// transaction before it has no marker yet. See Partition.AbortTransactions.
	ErrOpenTransaction = fault.New(syscall.EBUSY, "a transaction is open")
	// ErrFailed comes from every write to a partition after a sync has failed, until
	// the store is opened again.
	ErrFailed = fault.New(syscall.EIO, "the partition refuses writes")
)

// These are not exported, so callers can match only their errno.
var (
	errChangedMeanwhile = fault.New(syscall.ESTALE, "a restored reader does not fit the log")
	errDestinationInUse = fault.New(syscall.ENOTEMPTY, "the snapshot's directory is not empty")
	errInconsistent     = fault.New(syscall.EIO, "the log is not as it should be")
	errNameTooLong      = fault.New(syscall.ENAMETOOLONG, "the name is too long")
	errNoSegment        = fault.New(syscall.ENOENT, "there is no such segment")
	errNothingFreed     = fault.New(syscall.ENOSPC, "no space was freed")
	errNoIndex          = fault.New(syscall.ENOTSUP, "the file is not an index")
	errReaderClosed     = fault.New(syscall.EBADF, "the reader is closed: %w", fs.ErrClosed)
	// errSegmentGone comes from a segment whose files have been freed. Readers turn
	// it into an OvertakenError, or go on in the segment that has replaced it.
	errSegmentGone = fault.New(syscall.ESTALE, "the records were removed by the cleaner")
)

func invalid(format string, args ...any) error { return fault.New(syscall.EINVAL, format, args...) }

func tooLarge(format string, args ...any) error { return fault.New(syscall.EMSGSIZE, format, args...) }

// RangeError is for an offset outside a partition, or a range that ends before it
// starts. It matches syscall.ERANGE.
type RangeError struct {
	// Start and End are the partition's at that moment.
	Start, End int64
	cause      error
}

func (e *RangeError) Error() string { return e.cause.Error() }
func (e *RangeError) Unwrap() error { return e.cause }

func outOfRange(start, end int64, format string, args ...any) error {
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

// DamageError is a stretch of a segment that gives no records. It matches syscall.EIO,
// and never changes once it is returned.
type DamageError struct {
	// File is the path of the segment's log.
	File       string
	from, to   place
	cause      error
	incomplete bool // the file ends inside a batch, as it does after a torn write
	padding    bool // the stretch is only the zeros of a broker's log.preallocate
}

// Offsets returns the range [from, to) that cannot be read. A new reader can go on at to.
func (d *DamageError) Offsets() (from, to int64) { return d.from.Offset, d.to.Offset }

func (d *DamageError) offsetsInWords() string {
	if d.to.Offset <= d.from.Offset {
		return "no offset is"
	}
	return fmt.Sprintf("offsets %d to %d are", d.from.Offset, d.to.Offset-1)
}

func (d *DamageError) Error() string {
	return fmt.Sprintf("the batch at byte %d of %s is damaged: %v; %s unreadable; go on from @%d",
		d.from.Position, d.File, d.cause, d.offsetsInWords(), d.to.Offset)
}

func (d *DamageError) Unwrap() error { return syscall.EIO }

func isDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

// isEnd reports whether err is just the end of what there is to read.
func isEnd(err error) bool { return errors.Is(err, io.EOF) }
