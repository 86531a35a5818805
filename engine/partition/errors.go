package partition

import (
	"syscall"

	"topicfs/internal/sys/fault"
)

// Each of these also matches its errno under errors.Is. The disk's own errors are passed on wrapped.
var (
	// ErrClosed comes from any use of a store after its Close.
	ErrClosed = fault.New(syscall.EIO, "the store is closed")
	// ErrReadOnly comes from any change to a read-only store.
	ErrReadOnly = fault.New(syscall.EROFS, "the store is read-only")
	// ErrFailed comes from every write after a sync has failed, until the store is opened again.
	ErrFailed = fault.New(syscall.EIO, "the partition refuses writes")
	// ErrHasRecords comes from removing a partition that is not empty.
	ErrHasRecords = fault.New(syscall.ENOTEMPTY, "the partition holds records")

	// ErrRecordsLost is given to Options.Report when loading finds records missing, or leaves some out.
	ErrRecordsLost = fault.New(syscall.EIO, "records were lost")
	// ErrMayBeGrowing is an ErrRecordsLost about an unfinished batch that another process may still be writing.
	ErrMayBeGrowing = fault.Of(ErrRecordsLost, "the log may be growing")

	// ErrNoCursor is for a cursor that does not exist.
	ErrNoCursor = fault.New(syscall.ENOENT, "there is no such cursor")
	// ErrTooManyCursors comes from saving a new cursor in a partition that has 1,000.
	ErrTooManyCursors = fault.New(syscall.ENOSPC, "the partition has too many cursors")

	// ErrEndMoved comes from AppendAt with an offset that is not the partition's end.
	ErrEndMoved = fault.New(syscall.EEXIST, "the partition does not end there")
	// ErrOpenTransaction comes from an append that readers would not see, because a copy has left
	// a transaction open before it. See Partition.AbortTransactions.
	ErrOpenTransaction = fault.New(syscall.EBUSY, "a transaction is open")

	// Produce refuses an idempotent producer's batch with one of these two.
	ErrOutOfOrder = fault.New(syscall.EINVAL, "the batch does not follow its producer's last")
	ErrOldEpoch   = fault.New(syscall.EINVAL, "its producer has gone on to a later epoch")
)
