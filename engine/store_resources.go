package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/histogram"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

const (
	maxOpenSegments = 2048
	maxMappings     = 4096
	// maxFlushes bounds the background flushes under way, each of which holds a
	// descriptor and a thread.
	maxFlushes = 16
	// maxLoads bounds the partitions that are recovered at once, each of which may inflate a batch.
	maxLoads = 8
	// readersBudget bounds the memory that readers keep between their calls.
	readersBudget = 24 << 20
	// inUseBudget bounds the memory that was dropped and soon wanted again, which shows that
	// it is in use. Readers and shared batches each get this much.
	inUseBudget = 512 << 20
)

// resources is what all the partitions of a store share. Only closed and onGrowth change once Open
// has returned, and everything here is safe for concurrent use.
type resources struct {
	dataDir  string
	disk     vfs.FS
	clock    clock.Clock
	logger   *slog.Logger
	reportAt func(path string, err error)

	readOnly, readUncommitted bool
	startHint                 string
	// fromBroker means that the directory is Kafka's, and has not been adopted.
	fromBroker bool
	// usedWithoutArrivals means that the directory was last in use by a release that noted no arrivals.
	usedWithoutArrivals bool
	// isReplica means that the store follows a cluster.
	isReplica bool
	// closed is set by Store.Close, so that no partition loads afterwards.
	closed atomic.Bool

	// These give the offsets in Kafka's checkpoints, as they were when first asked
	// for. They stand in for the state of a partition that has none.
	checkpointedStarts, recoveryPoints func() map[string]int64

	stash       handover.Store            // nil unless a later process may restore the readers
	retiredKeys map[string][]handover.Key // what it had of each partition's retired segments at Open

	compact   atomic.Pointer[func(*Partition)] // see Store.OnShortage
	onGrowth  atomic.Pointer[func(path string)]
	onSync    func(time.Duration)
	syncTimes histogram.Histogram

	calendar        *calendar
	quota           *quota
	reserve         *datadir.Reserve
	files, mappings *pool.Pool
	flushes         semaphore
	sortingKeys     semaphore
	recentKeys      atomic.Int64 // in all key indexes' memory
	readers         *budget.Budget
	batches         *batchCache
}

func newResources(dir string, opts Options) *resources {
	r := &resources{
		dataDir:  dir,
		disk:     cmp.Or[vfs.FS](opts.FS, vfs.OS{}),
		clock:    cmp.Or[clock.Clock](opts.Clock, clock.System{}),
		logger:   cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		reportAt: opts.Report,

		readOnly: opts.ReadOnly, readUncommitted: opts.ReadUncommitted, startHint: opts.StartHint,
		files: pool.New(descriptorBudget()), mappings: pool.New(maxMappings), flushes: make(semaphore, maxFlushes), sortingKeys: newMutex(),
	}
	r.stash, r.onSync, r.retiredKeys = cmp.Or[handover.Store](opts.Handover, handover.Nowhere{}), opts.OnSync, map[string][]handover.Key{}
	for _, key := range r.stash.Keys(handover.Retired) {
		r.retiredKeys[key.Name] = append(r.retiredKeys[key.Name], key)
	}
	if r.readOnly {
		r.disk = vfs.ReadOnly{FS: r.disk}
	}
	if r.reportAt == nil {
		r.reportAt = func(path string, err error) { r.logger.Warn(err.Error(), "path", path) }
	}
	r.checkpointedStarts, r.recoveryPoints = r.checkpoint(datadir.StartCheckpoint), r.checkpoint(datadir.RecoveryCheckpoint)
	r.calendar = &calendar{resources: r}
	r.readers, r.batches = budget.New(readersBudget, inUseBudget, r.clock), newBatchCache(r.clock)
	return r
}

// checkpoint returns a function that reads one of Kafka's checkpoints at its first call.
func (r *resources) checkpoint(name string) func() map[string]int64 {
	return sync.OnceValue(func() map[string]int64 {
		offsets, err := datadir.ReadCheckpoint(r.disk, filepath.Join(r.dataDir, name))
		if err != nil {
			r.reportAt("", fmt.Errorf("ignoring a checkpoint: %w", err))
		}
		return offsets
	})
}

// descriptorBudget leaves half of the process's descriptors for other uses.
func descriptorBudget() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return maxOpenSegments
	}
	return int(min(limit.Cur/2, maxOpenSegments))
}
