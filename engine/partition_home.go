package engine

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
)

// home owns what all of a partition's parts and segments share: the directory, the
// settings, and whether the partition still works. A segment knows its partition only
// through it. The plain fields never change, and each atomic one says who writes it.
//
// Its invariant: once gone or failed is set, it stays set.
type home struct {
	*resources
	name     string // topic/number
	number   int
	arrivals *arrivals // the topic's, or nil
	dir      string
	fs       *vfs.Fence                         // for every path in dir
	inForce  *atomic.Pointer[settings.Settings] // the topic's, which Topic.apply sets

	flusher  *flusher
	progress *progressLog
	// outcomeOf says how a producer's transaction at an offset of s has ended. The
	// answer may lie in a later segment, which s knows nothing of.
	outcomeOf func(s *segment, producer, offset int64) (outcome, error)

	// sparse means that offsets may jump between batches; until it is set, a jump is
	// damage. abutting means that a jump at the end of a segment is damage even so.
	// Loading sets them, and after that only durability changes them.
	sparse, abutting atomic.Bool
	// revision goes up whenever a range of records may have come to look different.
	// The segment set raises it, and so does a segment that finds new damage.
	revision  atomic.Int64
	lastAlias atomic.Int64 // raised by newAlias

	gone    atomic.Pointer[error]       // why nothing works any more; set at close or removal
	failed  atomic.Pointer[error]       // why writes are refused; set once, by fail
	damaged atomic.Pointer[DamageError] // the last damage met; set by noteDamage
	// outdated means that a read-only partition's files are no longer those that it found. markOutdated sets it.
	outdated atomic.Bool

	// arrived is set by loading.
	arrived arrival

	counts counts

	// scratch is held from writing the directory's one scratch file until it is renamed.
	scratch sync.Mutex
}

func (h *home) settings() *settings.Settings { return h.inForce.Load() }
func (h *home) path(name string) string      { return filepath.Join(h.dir, name) }
func (h *home) report(err error)             { h.reportAt(h.name, err) }

// newAlias returns an unused number, which keeps a segment's file names apart from others'.
func (h *home) newAlias() int64 { return h.lastAlias.Add(1) }

func (h *home) readable() error {
	if err := h.gone.Load(); err != nil {
		return *err
	}
	return nil
}

func (h *home) writable() error {
	if err := h.failed.Load(); err != nil {
		return *err
	}
	if h.readOnly {
		return ErrReadOnly
	}
	return h.readable()
}

// fail makes the partition refuse writes, because what the disk holds is no longer
// known: after a failed fsync, a second one can succeed without writing anything.
func (h *home) fail(cause error) error {
	if gone := h.readable(); gone != nil {
		return gone
	}
	err := fault.Of(ErrFailed, "%s refuses writes since %w", h.name, cause)
	if h.failed.CompareAndSwap(nil, &err) {
		h.stash.Apply(handover.PutBytes(h.key(handover.Failure, 0), []byte(err.Error())))
		h.report(err)
	}
	return *h.failed.Load()
}

// noteDamage keeps d for Stats, and returns it.
func (h *home) noteDamage(d *DamageError) error {
	h.damaged.Store(d)
	return d
}

// syncDir fails the partition if the sync fails. A lack of descriptors means that
// the sync never started, so it can be tried again.
func (h *home) syncDir() error {
	err := h.fs.SyncDir(h.dir)
	if err != nil && !errors.Is(err, syscall.EMFILE) {
		return h.fail(fmt.Errorf("a sync failed: %w", err))
	}
	return err
}

// replaceFile durably gives a file in the directory new content, even on a full disk.
func (h *home) replaceFile(name string, data []byte) error {
	h.scratch.Lock()
	defer h.scratch.Unlock()
	return h.reserve.Replace(h.fs, h.dir, name, data)
}
