package partition

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/wait"
)

// Options says how a store's partitions are opened. The zero value is ready to use.
type Options struct {
	// ReadOnly never writes to the directory. Each partition shows the records that it had at its first use.
	ReadOnly bool
	// ReadUncommitted shows the records of aborted and open transactions.
	ReadUncommitted bool
	// Replica says that the partitions are local copies of a Kafka cluster's.
	Replica bool
	// StartHint is advice to add to the error for an offset before a partition's start.
	StartHint string

	// Report is told of faults that no call returns, such as a failed background flush. path is
	// "topic/number", a topic, or empty. It may be called under any lock, so it must not use the store.
	Report func(path string, err error)
	// Logger is told the progress of long reads, such as indexing and compaction.
	Logger *slog.Logger
	// OnSync is told how long each sync of a segment took.
	OnSync func(time.Duration)
	// Handover keeps what the next process needs to restore this one's open views and streams.
	Handover handover.Store

	// FS and Clock let tests replace the disk and the time.
	FS    vfs.FS
	Clock clock.Clock
}

// maxFlushes bounds the background flushes under way, each of which holds a descriptor and a thread.
const maxFlushes = 16

// Resources is what all the partitions of a store share. It is safe for concurrent use. Its exported
// fields may be set until the first partition loads.
type Resources struct {
	ForSegments *segment.Resources
	ForSets     *segmentset.Resources
	Reserve     *datadir.Reserve
	Quota       Quota
	Clients     Clients
	// PredatesArrivals means that the directory was last used by a release whose state files had no arrival field.
	PredatesArrivals bool
	// ReportAt is Options.Report, or writes to Options.Logger if that is nil.
	ReportAt func(path string, err error)

	// These two read Kafka's checkpoint files at their first call, and give the offsets there by the name
	// of a partition's directory. A partition that has no state file goes by them instead.
	CheckpointedStarts func() map[string]int64
	recoveryPoints     func() map[string]int64

	dataDir    string
	isReplica  bool
	onSync     func(time.Duration)
	clockWatch *clockWatch
	flushes    wait.Semaphore

	cleaner atomic.Pointer[Cleaner]
	closed  atomic.Bool
}

// NewResources returns the resources for the partitions in dataDir, with no quota. It touches no file.
func NewResources(dataDir string, opts Options) *Resources {
	disk := cmp.Or[vfs.FS](opts.FS, vfs.OS{})
	if opts.ReadOnly {
		disk = vfs.ReadOnly{FS: disk}
	}
	wallClock := cmp.Or[clock.Clock](opts.Clock, clock.System{})
	logger := cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	stash := cmp.Or[handover.Store](opts.Handover, handover.Nowhere{})
	r := &Resources{
		ForSegments: segment.NewResources(disk, wallClock, logger),
		ForSets:     segmentset.NewResources(stash, wallClock, opts.StartHint),
		Reserve:     datadir.NewReserve(disk, dataDir),
		Quota:       noQuota{},
		ReportAt:    opts.Report,
		dataDir:     dataDir,
		isReplica:   opts.Replica,
		onSync:      opts.OnSync,
		flushes:     make(wait.Semaphore, maxFlushes),
	}
	r.ForSegments.ReadOnly = opts.ReadOnly
	r.ForSegments.ReadUncommitted = opts.ReadUncommitted
	if r.ReportAt == nil {
		r.ReportAt = func(path string, err error) { logger.Warn(err.Error(), "path", path) }
	}
	r.clockWatch = &clockWatch{store: r, clock: wallClock, path: filepath.Join(dataDir, datadir.ClockFile)}
	r.CheckpointedStarts = r.checkpointReader(datadir.StartCheckpoint)
	r.recoveryPoints = r.checkpointReader(datadir.RecoveryCheckpoint)
	return r
}

func (r *Resources) checkpointReader(name string) func() map[string]int64 {
	return sync.OnceValue(func() map[string]int64 {
		offsets, err := datadir.ReadCheckpoint(r.ForSegments.Disk, filepath.Join(r.dataDir, name))
		if err != nil {
			r.ReportAt("", fmt.Errorf("ignoring a checkpoint: %w", err))
		}
		return offsets
	})
}

// SetCleaner sets who cleans a partition when space is short.
func (r *Resources) SetCleaner(c Cleaner) { r.cleaner.Store(&c) }

// Close keeps any further partition from loading. It reports false if it has been called before.
func (r *Resources) Close() bool { return !r.closed.Swap(true) }

// IsClosed reports whether Close has been called.
func (r *Resources) IsClosed() bool { return r.closed.Load() }

// DropMemory frees the decoded batches that are cached for readers.
func (r *Resources) DropMemory() {
	r.ForSets.Readers.Clear()
	r.ForSegments.DropMemory()
}
