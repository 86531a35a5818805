// Package backend is what the mount asks of whoever owns the records: a local
// store, or a cluster. Reading is the same for both, from an engine.Partition.
package backend

import (
	"context"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/ingest"
)

// Backend is a set of topics. It and its topics and partitions are safe for concurrent use. Two values for
// one topic or partition compare equal with ==, unless it was removed and made again in between.
type Backend interface {
	Topics() []string
	Topic(name string) (Topic, error)
	CreateTopic(name string) error
	RemoveTopic(name string) error
	SetAccess(path string, change datadir.Access) error
	// Survey describes, for monitoring, the partitions whose logs are in use. It loads and fetches none.
	Survey(ctx context.Context) []Surveyed
	// AwaitWritten returns once the logs have all that was appended through this backend, to TOPIC/N, to
	// TOPIC, or with "" to any. In an outage it does not wait.
	AwaitWritten(ctx context.Context, path string) error
	// LacksWritten reports whether AwaitWritten has anything to wait for, and whether a quota holds that up.
	LacksWritten(path string) (lacks, throttled bool)
	// Commons returns what the front ends share, or nil if there is only one.
	Commons() *Commons
	// IsRemote reports whether the records' owner can be unreachable.
	IsRemote() bool
}

// Topic is a set of partitions and their settings.
type Topic interface {
	Name() string
	// Origin tells apart a cluster's topics that have had the same name.
	Origin() string
	Modified() time.Time
	PartitionModified(number int) time.Time

	Partitions() []int
	PartitionCount() int
	HasPartition(number int) bool
	Partition(ctx context.Context, number int) (Partition, error)
	// Serial is higher for a partition that was made later, and so tells apart those that have had one number.
	Serial(number int) int64
	// CreatePartition gives a local partition its access from the first moment. A cluster makes its partitions
	// by itself, so there the caller must follow it with SetAccess.
	CreatePartition(number int, access engine.PartitionAccess) error
	RemovePartition(number int) error

	Config() (map[string]string, error)
	// CheckSetting returns a value as Config would show it.
	CheckSetting(key, value string) (string, error)
	// Stage saves changes that Configure may apply later, so that they take effect even if the daemon dies
	// first. undo takes them back.
	Stage(changes map[string]string) (undo func() error, err error)
	Configure(changes map[string]string) error
}

// Joinable is a topic whose cursors are consumer groups, which share its partitions among their members.
type Joinable interface {
	Topic
	// Join does not wait. If resumed is set, it goes on as the member with that instance name, which was working on held.
	Join(group, instance string, resumed bool, held int) (Member, error)
}

// Member is one consumer in a group.
type Member interface {
	// Share returns the partitions that it may begin to work on. settled is false while the group is deciding.
	Share() (partitions []int, settled bool, err error)
	// Hold names the one partition that it is working on, or -1. If that is in its share after the
	// call, the group gives it to nobody else until the next.
	Hold(partition int)
	// Save moves the group's cursor in a partition.
	Save(partition int, offset int64) error
	// Leave returns a channel that is closed once the group has been told.
	Leave() <-chan struct{}
}

// Partition takes a partition's changes, and gives its records.
type Partition interface {
	// Records returns the log to read from. It has every record stored before the call, unless the cluster
	// that owns them is unreachable.
	Records(ctx context.Context) (*partition.Partition, error)
	// StoredRecords is Records, but does not wait for the log to catch up.
	StoredRecords() (*partition.Partition, error)
	OffsetAt(ctx context.Context, timestamp int64) (int64, error)
	Status(ctx context.Context) (Status, error)

	// WithObserver returns the way to append. The observer is told where each append begins and ends.
	WithObserver(o ingest.Observer) ingest.Sink
	// Copier returns the function that fills a copy, by storing batches under their own offsets.
	Copier() (func(raw []byte) (size, batches int, err error), error)
	Sync() error
	Roll() error
	AbortTransactions() error
	Clean(ctx context.Context) error
	DeleteBefore(offset int64) error

	Cursors() ([]string, error)
	Cursor(name string) (partition.Cursor, error)
	SetCursor(name string, offset int64) error
	RemoveCursor(name string) error
}

// Status is what a partition's stats file shows.
type Status struct {
	partition.Stats
	Modified    time.Time
	Cleaner     cleaner.Status
	CompactedTo int64
	// Stale is why the records may be behind the cluster's, or nil.
	Stale error
}

// Surveyed is one partition in a survey.
type Surveyed struct {
	Topic   string
	Number  int
	Log     *partition.Partition
	Cleaner cleaner.Status
	Cursors map[string]int64
	// Stale means that the log may be behind the cluster's, and Refusing that the last write to the cluster failed.
	Stale, Refusing bool
}
