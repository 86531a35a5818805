package txn

import (
	"syscall"

	"topicfs/internal/sys/fault"
)

// Each of these also matches its errno under errors.Is.
var (
	// ErrFenced is for a holder whose epoch is out of date, because the name has a newer holder or its transaction timed out.
	ErrFenced = fault.New(syscall.ECANCELED, "the transaction's name has gone on to a later epoch")
	// ErrUnknownProducer is for a name that is not known, or that has another producer id.
	ErrUnknownProducer = fault.New(syscall.ENOENT, "the producer id does not belong to the transaction's name")
	// ErrWrongState is for a request that does not fit how far the transaction has got.
	ErrWrongState = fault.New(syscall.EINVAL, "the transaction is in no state for that")
	// ErrBadName and ErrBadTimeout come from Init.
	ErrBadName    = fault.New(syscall.EINVAL, "that is no name for a transaction")
	ErrBadTimeout = fault.New(syscall.EINVAL, "that is no time-out for a transaction")
	// ErrTooLarge is for a transaction, or a number of them, past a limit.
	ErrTooLarge = fault.New(syscall.E2BIG, "transactions are at a limit")

	// ErrEnding means that an earlier transaction has yet to finish. The call can be made again.
	ErrEnding = fault.New(syscall.EBUSY, "an earlier transaction is still ending")
	// ErrAborted means that nothing of the transaction has taken effect, or ever will.
	ErrAborted = fault.New(syscall.ECANCELED, "the transaction was aborted")
	// ErrUnfinished comes from a commit that a disk error has interrupted. The coordinator keeps trying to
	// finish it. If the machine stops first, it takes effect whole or not at all.
	ErrUnfinished = fault.New(syscall.EIO, "the commit is not finished yet")
	// ErrCursorMoved aborts a direct transaction whose cursor is not where its work began.
	ErrCursorMoved = fault.New(syscall.EEXIST, "the cursor has been moved meanwhile")
)
