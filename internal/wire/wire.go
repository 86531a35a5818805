// Package wire is what Kafka's protocol needs of a partition, beyond what its files do. The engine
// implements it, and so need not export it.
package wire

import (
	"context"
	"syscall"

	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// These refuse an idempotent producer's batch.
var (
	ErrOutOfOrder      = fault.New(syscall.EINVAL, "the batch does not follow its producer's last")
	ErrOldEpoch        = fault.New(syscall.EINVAL, "its producer has gone on to a later epoch")
	ErrUnknownProducer = fault.New(syscall.EINVAL, "its producer's id was given by another broker")
)

// Log is one partition. It is safe for concurrent use.
type Log interface {
	// Produce stores a producer's batches, which it may change, and returns their first offset. It stores
	// none unless all pass the checks. A repeat of a recent batch gets the offset that it got before.
	Produce(ctx context.Context, batches []byte) (int64, error)
	// Bounds returns the offsets that a consumer is told of.
	Bounds() Bounds
	// Fetch returns whole batches from one segment, starting with the one that covers an offset.
	Fetch(ctx context.Context, want Want) (Run, error)
	// Commit is SetCursor, but keeps all of saved, and takes an offset before the start.
	Commit(cursor string, saved name.SavedOffset) error
}

// Bounds is a partition's start, the offset of its first open transaction or else its end, and its end.
type Bounds struct{ Start, Stable, End int64 }

// Want says what to fetch.
type Want struct {
	Offset int64
	Bytes  int
	// AtLeastOne lets the first batch be larger than Bytes, and Committed stops at an open transaction.
	AtLeastOne, Committed bool
}

// Run is some stored batches, whose checksums are right.
type Run struct {
	Bounds
	// The batches are Size bytes from Position in the file Fd, until Release. All are zero if there are none.
	Fd       uintptr
	Position int64
	Size     int
	Release  func()

	Records int64
	// More means that later batches were left out.
	More bool
	// Aborted has the transactions that a consumer of committed records must pass over.
	Aborted []Aborted
}

// Aborted is where, in a Run, an aborted transaction begins.
type Aborted struct{ Producer, Offset int64 }
