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
	// ReadOnly never writes to the directory. Each partition stays as it was at its first use.
	ReadOnly bool
	// ReadUncommitted shows the records of aborted and open transactions.
	ReadUncommitted bool
	// Replica says that the partitions follow a cluster.
	Replica bool
	// StartHint is added to the error for an offset before a partition's start.
	StartHint string

	// Report is told of faults that no call returns, such as a failed background flush. path is
	// "topic/number", a topic, or empty. It may be called under any lock, so it must not use the store.
	Report func(path string, err error)
	// Logger is told the progress of long reads, such as indexing and compaction.
	Logger *slog.Logger
	// OnSync is told how long each sync of a segment took.
	OnSync func(time.Duration)
	// Handover keeps what the next process needs to restore this one's views and streams.
	Handover handover.Store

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
	// ReportAt is Options.Report, or else writes to the log.
	ReportAt func(path string, err error)

	dataDir   string
	isReplica bool
	onSync    func(time.Duration)
	calendar  *calendar
	flushes   wait.Semaphore
	// usedWithoutArrivals means that the directory was last in use by a release that noted no arrivals.
	usedWithoutArrivals bool

	// These give the offsets in Kafka's checkpoints, by the name of a partition's directory. They stand
	// in for the state of a partition that has none. Each reads its file once.
	CheckpointedStarts, recoveryPoints func() map[string]int64

	compact atomic.Pointer[func(*Partition)]
	closed  atomic.Bool
}

// NewResources touches no file.
func NewResources(dataDir string, opts Options) *Resources {
	disk := cmp.Or[vfs.FS](opts.FS, vfs.OS{})
	if opts.ReadOnly {
		disk = vfs.ReadOnly{FS: disk}
	}
	now := cmp.Or[clock.Clock](opts.Clock, clock.System{})
	logger := cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	r := &Resources{
		ForSegments: segment.NewResources(disk, now, logger),
		ForSets:     segmentset.NewResources(cmp.Or[handover.Store](opts.Handover, handover.Nowhere{}), now, opts.StartHint),
		Reserve:     datadir.NewReserve(disk, dataDir),
		Quota:       noQuota{},
		ReportAt:    opts.Report,
		dataDir:     dataDir,
		isReplica:   opts.Replica,
		onSync:      opts.OnSync,
		flushes:     make(wait.Semaphore, maxFlushes),
	}
	r.ForSegments.ReadOnly, r.ForSegments.ReadUncommitted = opts.ReadOnly, opts.ReadUncommitted
	if r.ReportAt == nil {
		r.ReportAt = func(path string, err error) { logger.Warn(err.Error(), "path", path) }
	}
	r.calendar = &calendar{store: r}
	r.CheckpointedStarts, r.recoveryPoints = r.checkpoint(datadir.StartCheckpoint), r.checkpoint(datadir.RecoveryCheckpoint)
	return r
}

func (r *Resources) checkpoint(name string) func() map[string]int64 {
	return sync.OnceValue(func() map[string]int64 {
		offsets, err := datadir.ReadCheckpoint(r.ForSegments.Disk, filepath.Join(r.dataDir, name))
		if err != nil {
			r.ReportAt("", fmt.Errorf("ignoring a checkpoint: %w", err))
		}
		return offsets
	})
}

// SetCompactor names what seals and compacts a partition when space is short.
func (r *Resources) SetCompactor(compact func(*Partition)) { r.compact.Store(&compact) }

// Close keeps any further partition from loading. It reports false if it has been called before.
func (r *Resources) Close() bool { return !r.closed.Swap(true) }

// IsClosed reports whether Close has been called.
func (r *Resources) IsClosed() bool { return r.closed.Load() }

// DropMemory frees what is kept for readers.
func (r *Resources) DropMemory() {
	r.ForSets.Readers.Clear()
	r.ForSegments.DropMemory()
}
