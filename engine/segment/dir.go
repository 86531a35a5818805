package segment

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

// Resources is what all the segments of a store share. It is safe for concurrent use, and
// its fields do not change once the store is open.
type Resources struct {
	Disk   vfs.FS
	Clock  clock.Clock
	logger *slog.Logger

	ReadOnly bool
	// ReadUncommitted shows the records of aborted and open transactions.
	ReadUncommitted bool
	// FromBroker means that the directory is Kafka's, and has not been adopted.
	FromBroker bool

	// Files bounds the descriptors that are open.
	Files    *pool.Pool
	mappings *pool.Pool
	batches  *batchCache
}

const (
	maxOpenSegments = 2048
	maxMappings     = 4096
	// InUseBudget bounds the memory that readers were made to give up and soon wanted again, which
	// shows that it is in real use. Readers' own batches and shared batches each get this much.
	InUseBudget = 512 << 20
)

// NewResources returns those of a writable store that shows only committed records.
func NewResources(disk vfs.FS, c clock.Clock, logger *slog.Logger) *Resources {
	return &Resources{
		Disk: disk, Clock: c, logger: logger,
		Files: pool.New(descriptorBudget()), mappings: pool.New(maxMappings), batches: newBatchCache(c),
	}
}

// DropMemory frees the batches that are kept for readers.
func (r *Resources) DropMemory() { r.batches.budget.Clear() }

// Owner is what a segment needs of its partition.
type Owner interface {
	Settings() *settings.Settings
	// End returns the offset at which the partition's readers stop.
	End() int64
	// MayHaveTransactions is false if the log is known to have none.
	MayHaveTransactions() bool
	// Report tells the user of a fault that no call returns.
	Report(err error)
	// Fail makes the partition refuse all writes, and returns the error that they get.
	Fail(cause error) error
	// SaveLater has the next flush save a segment's summary. SaveSoon also starts the timer for that flush.
	SaveLater(s *Segment)
	SaveSoon(s *Segment)
	// OutcomeOf says how a producer's transaction at an offset of s has ended, which a later segment may hold.
	OutcomeOf(s *Segment, producer, offset int64) (Outcome, error)
}

// Dir is one partition's directory, and what its segments know of each other. It is safe for
// concurrent use, and its plain fields never change.
type Dir struct {
	*Resources
	Name   string // "topic/number"
	Number int
	Path   string
	// FS must be used for every path in the directory, so that none is touched after its removal.
	FS    *vfs.Fence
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

// NewDir describes the directory at path. It touches no file.
func NewDir(resources *Resources, name, path string, owner Owner) *Dir {
	_, number, _ := datadir.ParsePartitionDirName(filepath.Base(path))
	return &Dir{Resources: resources, Name: name, Number: number, Path: path, FS: &vfs.Fence{FS: resources.Disk}, owner: owner}
}

// PathOf returns the path of a file in the directory.
func (h *Dir) PathOf(name string) string { return filepath.Join(h.Path, name) }

// Settings returns those that are in force.
func (h *Dir) Settings() *settings.Settings { return h.owner.Settings() }

// MayHaveTransactions is false if the log is known to have none.
func (h *Dir) MayHaveTransactions() bool { return h.owner.MayHaveTransactions() }

// Report tells the user of a fault that no call returns.
func (h *Dir) Report(err error) { h.owner.Report(err) }

// newAlias returns an unused number. It goes into the file names of a segment that is not part of
// the log, to keep them apart from those of the live segment with the same base offset.
func (h *Dir) newAlias() int64 { return h.lastAlias.Add(1) }

// GapRule says where offsets may be missing. Anywhere else, a missing offset is damage.
type GapRule int32

// The rules, from the strictest.
const (
	NoGaps GapRule = iota
	GapsInsideSegments
	GapsAnywhere
)

// Gaps returns the rule that the directory's logs are read by.
func (h *Dir) Gaps() GapRule { return GapRule(h.gaps.Load()) }

// SetGaps changes that rule.
func (h *Dir) SetGaps(rule GapRule) { h.gaps.Store(int32(rule)) }

// Revision returns a number that goes up whenever a range of records may have come to look different.
func (h *Dir) Revision() int64 { return h.revision.Load() }

// Revise raises the revision.
func (h *Dir) Revise() { h.revision.Add(1) }

// Shut makes every later use of the directory's segments fail with reason.
func (h *Dir) Shut(reason error) { h.gone.Store(&reason) }

// Readable returns the reason that was given to Shut, or nil.
func (h *Dir) Readable() error {
	if err := h.gone.Load(); err != nil {
		return *err
	}
	return nil
}

// NoteDamage remembers d as the last damage that was met, and returns it.
func (h *Dir) NoteDamage(d *DamageError) error {
	h.damaged.Store(d)
	return d
}

// LastDamage returns the last damage that was met, or nil.
func (h *Dir) LastDamage() *DamageError { return h.damaged.Load() }

// Sync syncs the directory, and fails the partition if that fails. A lack of descriptors means
// that the sync never started, so then it can be tried again.
func (h *Dir) Sync() error {
	err := h.FS.SyncDir(h.Path)
	if err != nil && !errors.Is(err, syscall.EMFILE) {
		return h.owner.Fail(fmt.Errorf("a sync failed: %w", err))
	}
	return err
}

// ReplaceFile durably gives a file in the directory new content. On a full disk it uses the reserve.
func (h *Dir) ReplaceFile(reserve *datadir.Reserve, name string, data []byte) error {
	h.scratch.Lock()
	defer h.scratch.Unlock()
	return reserve.Replace(h.FS, h.Path, name, data)
}

// descriptorBudget leaves half of the process's descriptors for other uses.
func descriptorBudget() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return maxOpenSegments
	}
	return int(min(limit.Cur/2, maxOpenSegments))
}
