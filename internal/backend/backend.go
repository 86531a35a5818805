// Package backend is the interface between a front end and whoever owns the records: the local store, or a
// Kafka cluster. Every change goes to the owner. Reading is the same for both, from an partition.Partition, which
// for a cluster is a local replica.
//
// [Local] is the first of the two, and package cluster has the second. [Commons] is what a mount and the
// listener for Kafka clients share when they serve one store.
package backend

import (
	"context"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/ingest"
)

// AllTopics is the path that stands for every topic.
const AllTopics = "*"

// Backend is a set of topics. It and its topics and partitions are safe for concurrent use. Two values for
// one topic or partition compare equal with ==, unless it was removed and made again in between.
type Backend interface {
	Topics() []string
	Topic(name string) (Topic, error)
	// KnownTopic is Topic, but goes by what a cluster last said, and so never waits.
	KnownTopic(name string) (_ Topic, found bool)
	CreateTopic(name string) error
	RemoveTopic(name string) error
	// DropTopic is RemoveTopic, but a cluster's topic goes even if it has records. A local one must have no partitions.
	DropTopic(t Topic) error
	SetAccess(path string, change datadir.Access) error
	// Survey describes, for monitoring, the partitions whose logs are in use. It loads and fetches none.
	Survey(ctx context.Context) []Surveyed
	// AwaitWritten waits until the local logs can show all that was appended through this backend. path is
	// TOPIC/N, TOPIC, several topics with commas between them, or AllTopics. It does not wait while a
	// cluster is unreachable.
	AwaitWritten(ctx context.Context, path string) error
	// LacksWritten reports whether AwaitWritten has anything to wait for, and whether a cluster's quota is holding that up.
	LacksWritten(path string) (lacks, throttled bool)
	// CheckFetching fails if a replica under a path, which is as for AwaitWritten, gets no records until someone
	// mends the cause. An outage is no such failure.
	CheckFetching(path string) error
	// Commons returns what the mount shares with the listener, or nil if this backend can have no listener.
	Commons() *Commons
	// IsRemote reports whether a cluster owns the records, so that calls may be slow or find it unreachable.
	IsRemote() bool
}

// Topic is a set of partitions and their settings.
type Topic interface {
	Name() string
	// Origin identifies a cluster's topic. It changes if the topic is deleted and made again.
	Origin() string
	Modified() time.Time
	PartitionModified(number int) time.Time

	Partitions() []int
	PartitionCount() int
	HasPartition(number int) bool
	Partition(ctx context.Context, number int) (Partition, error)
	// Serial is higher for a partition that was made later, so it changes if a partition is removed and made again.
	Serial(number int) int64
	// CreatePartition gives a local partition its owners and modes from the first moment. A cluster ignores
	// them, so the caller must follow it with SetAccess.
	CreatePartition(number int, access engine.PartitionAccess) error
	RemovePartition(number int) error
	// DropPartition is RemovePartition, but the partition may have records.
	DropPartition(number int) error

	Config() (map[string]string, error)
	// CheckSetting refuses a bad value, and returns a good one as Config would show it.
	CheckSetting(key, value string) (string, error)
	// Stage saves changes that Configure may apply later, so that they take effect even if the daemon dies
	// first. undo takes them back.
	Stage(changes map[string]string) (undo func() error, err error)
	Configure(changes map[string]string) error
}

// Joinable is a topic whose cursors are consumer groups, which share its partitions among their members.
type Joinable interface {
	Topic
	// Join starts to join a group, and does not wait for that. If resumed is set, it takes the place of an earlier
	// process's member with the same instance name, which was working on the partition held.
	Join(group, instance string, resumed bool, held int) (Member, error)
}

// Member is one consumer in a group.
type Member interface {
	// Share returns the partitions that the member may begin to work on. settled is false while the group is deciding.
	Share() (partitions []int, settled bool, err error)
	// Hold names the one partition that the member is working on, or -1. If that is still in its share after
	// the call, the group gives it to no other member until Hold is called again.
	Hold(partition int)
	// Save moves the group's cursor in a partition.
	Save(partition int, offset int64) error
	// Begin is Partition.Begin for one of the member's partitions. The commit fails if the member has lost it.
	Begin(ctx context.Context, partition int) (Transaction, error)
	// Leave starts to leave the group, and returns a channel that is closed once the group has been told.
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

	// WithObserver returns a sink that appends to the partition, and tells w the log's end before and after each append.
	WithObserver(w ingest.Observer) ingest.Sink
	// Copier returns a function that stores another partition's batches under their own offsets, as log.replica does.
	Copier() (func(raw []byte) (size, batches int, err error), error)
	Sync() error
	Roll() error
	AbortTransactions() error
	Clean(ctx context.Context) error
	DeleteBefore(offset int64) error

	Cursors() ([]string, error)
	Cursor(name string) (partition.Cursor, error)
	// CheckCursor refuses an offset that SetCursor would refuse for lying outside the partition.
	CheckCursor(offset int64) error
	SetCursor(name string, offset int64) error
	RemoveCursor(name string) error
	// Begin begins a transaction that is to move one of the partition's cursors. It aborts an earlier one for
	// that cursor. If the daemon's worker ends before the commit, so does the transaction.
	Begin(ctx context.Context, cursor string) (Transaction, error)
}

// Transaction is records to append and a cursor to move, of which all take effect or none. It is safe for concurrent use.
type Transaction interface {
	// Sink returns a sink whose appends to p are part of the transaction. Once that is aborted, they fail with txn.ErrAborted.
	Sink(p Partition) ingest.Sink
	// Commit makes the records visible and moves the cursor to an offset. It fails with txn.ErrCursorMoved unless
	// the cursor is at from. After txn.ErrUnfinished the outcome is not known yet. After any other error nothing
	// has taken effect. On a cluster, a commit from an offset to itself makes the cursor if that is missing.
	Commit(ctx context.Context, from, to int64) error
	// Abort aborts the transaction, unless it has ended.
	Abort()
}

// Status describes one partition in full, which may take a request to a cluster.
type Status struct {
	partition.Stats
	Modified    time.Time
	Cleaner     cleaner.Status
	CompactedTo int64
	// Transactions has those that are open, oldest first.
	Transactions []txn.Open
	// Stale is why the records may be behind the cluster's, or nil.
	Stale error
	// InCluster is nil for a local partition, and if the cluster did not answer.
	InCluster *Bounds
}

// Bounds is a partition's first offset and its next one.
type Bounds struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Surveyed is what Survey knows about one partition.
type Surveyed struct {
	Topic   string
	Number  int
	Log     *partition.Partition
	Cleaner cleaner.Status
	Cursors map[string]int64
	// Stale means that the log may be behind the cluster's, and Refusing that the last write to the cluster failed.
	Stale, Refusing bool
}
