package view

import (
	"context"
	"time"

	"topicfs/engine/segmentset"
	"topicfs/internal/sys/fault"
)

// Composite is a file that is made from several partitions' records. It is safe for concurrent use.
type Composite interface {
	// Size returns the exact size. With an error comes the size as far as it is known.
	Size(ctx context.Context) (int64, error)
	Modified() time.Time
	// Open fails with ESTALE if the cleaner has removed some of the records while the file was not open.
	Open() (CompositeReader, error)
	// Name returns what the next process needs to restore the file. That works for as long as it is open.
	Name() string
}

// CompositeReader reads a Composite. It belongs to one goroutine at a time.
type CompositeReader interface {
	ReadAt(ctx context.Context, dst []byte, position int64) (int, error)
	Close()
}

// ErrSourceGone is what a restored Composite gives for the bytes of a partition that has been removed.
var ErrSourceGone = fault.Of(segmentset.ErrRemoved, "one of the partitions was removed")
