package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// segmentResources is what all the segments of a store share. It is safe for concurrent use, and
// its fields do not change once the store is open.
type segmentResources struct {
	disk   vfs.FS
	clock  clock.Clock
	logger *slog.Logger

	readOnly bool
	// readUncommitted shows the records of aborted and open transactions.
	readUncommitted bool
	// fromBroker means that the directory is Kafka's, and has not been adopted.
	fromBroker bool

	// files bounds the descriptors that are open.
	files    *pool.Pool
	mappings *pool.Pool
	batches  *batchCache
}

const (
	maxOpenSegments = 2048
	maxMappings     = 4096
	// inUseBudget bounds the memory that readers were made to give up and soon wanted again, which
	// shows that it is in real use. Readers' own batches and shared batches each get this much.
	inUseBudget = 512 << 20
)

// newSegmentResources returns those of a writable store that shows only committed records.
func newSegmentResources(disk vfs.FS, c clock.Clock, logger *slog.Logger) *segmentResources {
	return &segmentResources{
		disk: disk, clock: c, logger: logger,
		files: pool.New(descriptorBudget()), mappings: pool.New(maxMappings), batches: newBatchCache(c),
	}
}

// DropMemory frees the batches that are kept for readers.
func (r *segmentResources) DropMemory() { r.batches.budget.Clear() }

// Owner is what a segment needs of its partition.
type Owner interface {
	Settings() *settings.Settings
	// Report tells the user of a fault that no call returns.
	Report(err error)
	// Fail makes the partition refuse all writes, and returns the error that they get.
	Fail(cause error) error
	// SaveLater has the next flush save a segment's summary. SaveSoon also starts the timer for that flush.
	SaveLater(s *segment)
	SaveSoon(s *segment)
	// OutcomeOf says how a producer's transaction at an offset of s has ended, which a later segment may hold.
	OutcomeOf(s *segment, producer, offset int64) (outcome, error)
}

// home is one partition's directory, and what its segments know of each other. It is safe for
// concurrent use, and its plain fields never change.
type home struct {
	*segmentResources
	name   string // "topic/number"
	number int
	dir    string
	// fs must be used for every path in the directory, so that none is touched after its removal.
	fs    *vfs.Fence
	owner Owner

	progress progressLog

	gaps      atomic.Int32 // a GapRule
	revision  atomic.Int64
	lastAlias atomic.Int64

	gone    atomic.Pointer[error]       // why nothing works any more
	damaged atomic.Pointer[DamageError] // the last damage that was met
	// outdated means that another process has changed the files of a read-only partition.
	outdated atomic.Bool

	// scratch is held from writing the directory's one scratch file until that is renamed.
	scratch sync.Mutex
}

// newHome describes the directory at path. It touches no file.
func newHome(resources *segmentResources, name, path string, owner Owner) *home {
	_, number, _ := datadir.ParsePartitionDirName(filepath.Base(path))
	return &home{segmentResources: resources, name: name, number: number, dir: path, fs: &vfs.Fence{FS: resources.disk}, owner: owner}
}

// path returns the path of a file in the directory.
func (h *home) path(name string) string { return filepath.Join(h.dir, name) }

// settings returns those that are in force.
func (h *home) settings() *settings.Settings { return h.owner.Settings() }

// report tells the user of a fault that no call returns.
func (h *home) report(err error) { h.owner.Report(err) }

// newAlias returns an unused number. It goes into the file names of a segment that is not part of
// the log, to keep them apart from those of the live segment with the same base offset.
func (h *home) newAlias() int64 { return h.lastAlias.Add(1) }

// GapRule says where offsets may be missing. Anywhere else, a missing offset is damage.
type GapRule int32

// The rules, from the strictest.
const (
	NoGaps GapRule = iota
	GapsInsideSegments
	GapsAnywhere
)

// Gaps returns the rule that the directory's logs are read by.
func (h *home) Gaps() GapRule { return GapRule(h.gaps.Load()) }

// SetGaps changes that rule.
func (h *home) SetGaps(rule GapRule) { h.gaps.Store(int32(rule)) }

// Revision returns a number that goes up whenever a range of records may have come to look different.
func (h *home) Revision() int64 { return h.revision.Load() }

// Revise raises the revision.
func (h *home) Revise() { h.revision.Add(1) }

// Shut makes every later use of the directory's segments fail with reason.
func (h *home) Shut(reason error) { h.gone.Store(&reason) }

// readable returns the reason that was given to Shut, or nil.
func (h *home) readable() error {
	if err := h.gone.Load(); err != nil {
		return *err
	}
	return nil
}

// noteDamage remembers d as the last damage that was met, and returns it.
func (h *home) noteDamage(d *DamageError) error {
	h.damaged.Store(d)
	return d
}

// LastDamage returns the last damage that was met, or nil.
func (h *home) LastDamage() *DamageError { return h.damaged.Load() }

// syncDir syncs the directory, and fails the partition if that fails. A lack of descriptors means
// that the sync never started, so then it can be tried again.
func (h *home) syncDir() error {
	err := h.fs.SyncDir(h.dir)
	if err != nil && !errors.Is(err, syscall.EMFILE) {
		return h.owner.Fail(fmt.Errorf("a sync failed: %w", err))
	}
	return err
}

// replaceFile durably gives a file in the directory new content. On a full disk it uses the reserve.
func (h *home) replaceFile(reserve *datadir.Reserve, name string, data []byte) error {
	h.scratch.Lock()
	defer h.scratch.Unlock()
	return reserve.Replace(h.fs, h.dir, name, data)
}

// descriptorBudget leaves half of the process's descriptors for other uses.
func descriptorBudget() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return maxOpenSegments
	}
	return int(min(limit.Cur/2, maxOpenSegments))
}
