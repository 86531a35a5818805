package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// Resources is what all the segments of a store share. Its fields do not change once the store is open.
type Resources struct {
	Disk  vfs.FS
	Clock clock.Clock
	// Files bounds how many files are open at once.
	Files *pool.Pool

	ReadOnly bool
	// ReadUncommitted shows readers the records of aborted and open transactions.
	ReadUncommitted bool
	// FromBroker means that the data directory is a Kafka broker's, and has not been adopted. No summary in it is trusted.
	FromBroker bool

	logger   *slog.Logger
	mappings *pool.Pool
	batches  *batchCache
}

// NewResources returns the resources for a writable store that shows only committed records.
func NewResources(disk vfs.FS, c clock.Clock, logger *slog.Logger) *Resources {
	const maxMappings = 4096
	return &Resources{
		Disk: disk, Clock: c, Files: pool.New(maxOpenFiles()),
		logger: logger, mappings: pool.New(maxMappings), batches: newBatchCache(c),
	}
}

// maxOpenFiles returns how many files a store keeps open. It leaves half of the process's descriptors for other uses.
func maxOpenFiles() int {
	const enough = 2048
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return enough
	}
	return int(min(limit.Cur/2, enough))
}

// DropMemory empties the cache of large batches.
func (r *Resources) DropMemory() { r.batches.budget.Clear() }

// Owner is what a segment needs of its partition.
type Owner interface {
	// Settings returns the topic's current settings, which must not be changed.
	Settings() *settings.Settings
	// End returns the offset at which the partition's readers stop.
	End() int64
	// MayHaveTransactions is false if the log is known to have none.
	MayHaveTransactions() bool
	// Report tells the user of a fault that cannot be returned to any caller.
	Report(err error)
	// Fail makes the partition refuse all writes, and returns the error that they get.
	Fail(cause error) error
	// SaveLater asks that the segment's summary be saved by the next flush, whenever that comes.
	SaveLater(s *Segment)
	// SaveSoon is like SaveLater, and also makes sure that a flush is scheduled.
	SaveSoon(s *Segment)
	// FollowPacking is for a read-only partition whose owner has replaced s. If that was by a packed copy, it puts
	// the copy in the place of s, frees s, and reports true.
	FollowPacking(s *Segment) bool
	// OutcomeOf says how a producer's transaction at an offset of s has ended. The marker may be in a later segment.
	OutcomeOf(s *Segment, producer, offset int64) (Outcome, error)
}

// Dir is one partition's directory, with the state that all of its segments share. Its exported fields never change.
type Dir struct {
	*Resources
	Name   string // It has the form "topic/number".
	Topic  string
	Number int
	Path   string
	// FS must be used for every path in the directory, so that none is touched after the partition is removed.
	FS *vfs.Fence

	owner    Owner
	progress progressLog

	gaps       atomic.Int32
	revision   atomic.Int64
	lastAlias  atomic.Int64
	shutReason atomic.Pointer[error]
	lastDamage atomic.Pointer[DamageError]
	outdated   atomic.Bool

	// scratch is held from writing the directory's one scratch file until that file is renamed.
	scratch sync.Mutex
}

// NewDir describes the directory at path. It touches no file.
func NewDir(resources *Resources, name, path string, owner Owner) *Dir {
	topic, number, _ := datadir.ParsePartitionDirName(filepath.Base(path))
	return &Dir{Resources: resources, Name: name, Topic: topic, Number: number, Path: path, FS: &vfs.Fence{FS: resources.Disk}, owner: owner}
}

// label says in a record where it is from. Batches do not, and some formats print it.
func (d *Dir) label(r *record.Record) {
	r.Topic = d.Topic
	r.Partition = int32(d.Number)
}

// PathOf returns the path of a file in the directory.
func (d *Dir) PathOf(name string) string { return filepath.Join(d.Path, name) }

// Settings returns the topic's current settings, which must not be changed.
func (d *Dir) Settings() *settings.Settings { return d.owner.Settings() }

// MayHaveTransactions is false if the partition's log is known to have none.
func (d *Dir) MayHaveTransactions() bool { return d.owner.MayHaveTransactions() }

// Report tells the user of a fault that cannot be returned to any caller.
func (d *Dir) Report(err error) { d.owner.Report(err) }

// newAlias returns an unused number for the file names of a segment that is not part of the partition.
// It keeps them apart from those of the live segment with the same base.
func (d *Dir) newAlias() int64 { return d.lastAlias.Add(1) }

// GapRule says where a partition's offsets may be missing, as after compaction. Anywhere else, a missing offset is damage.
type GapRule int32

// The rules go from the strictest to the most lenient, so they can be compared.
const (
	NoGaps GapRule = iota
	GapsInsideSegments
	GapsAnywhere
)

// Gaps returns where the partition's offsets may be missing.
func (d *Dir) Gaps() GapRule { return GapRule(d.gaps.Load()) }

// SetGaps changes where the partition's offsets may be missing.
func (d *Dir) SetGaps(rule GapRule) { d.gaps.Store(int32(rule)) }

// Revision returns a number that goes up whenever records may have been removed, replaced or found damaged.
func (d *Dir) Revision() int64 { return d.revision.Load() }

// Revise raises the revision, which tells readers that sizes they have cached may be stale.
func (d *Dir) Revise() { d.revision.Add(1) }

// Shut makes every later use of the directory's segments fail with reason.
func (d *Dir) Shut(reason error) { d.shutReason.Store(&reason) }

// Readable returns nil until the partition is closed or removed, and after that the reason that Shut was given.
func (d *Dir) Readable() error {
	if err := d.shutReason.Load(); err != nil {
		return *err
	}
	return nil
}

// NoteDamage remembers damage for the partition's statistics, and returns it.
func (d *Dir) NoteDamage(damage *DamageError) error {
	d.lastDamage.Store(damage)
	return damage
}

// LastDamage returns the damage that was met most recently, or nil.
func (d *Dir) LastDamage() *DamageError { return d.lastDamage.Load() }

// IsOutdated reports whether another process has changed the files of a read-only partition, which must then be loaded again.
func (d *Dir) IsOutdated() bool { return d.outdated.Load() }

// MarkOutdated notes that another process has changed the files, and returns the error for the reader that found out.
func (d *Dir) MarkOutdated() error {
	d.outdated.Store(true)
	return fault.Of(datadir.ErrOutdated, "%s has been compacted or cut by its owner since it was first read; open the file again", d.Path)
}

// OutdatedIfMissing returns err, unless it says that a file of a read-only partition has vanished. Another
// process must have removed that file, so the partition is then marked as outdated.
func (d *Dir) OutdatedIfMissing(err error) error {
	if d.ReadOnly && errors.Is(err, fs.ErrNotExist) {
		return d.MarkOutdated()
	}
	return err
}

// Sync syncs the directory. If that fails, the partition refuses all later writes.
func (d *Dir) Sync() error {
	err := d.FS.SyncDir(d.Path)
	if err == nil || errors.Is(err, syscall.EMFILE) { // With no free descriptor the sync never started, so it can be tried again.
		return err
	}
	return d.failSync(err)
}

func (d *Dir) failSync(cause error) error {
	return d.owner.Fail(fmt.Errorf("a sync failed: %w", cause))
}

// ReplaceFile durably gives a file in the directory new content. On a full disk it uses the reserved space.
func (d *Dir) ReplaceFile(reserve *datadir.Reserve, name string, data []byte) error {
	d.scratch.Lock()
	defer d.scratch.Unlock()
	return reserve.Replace(d.FS, d.Path, name, data)
}
