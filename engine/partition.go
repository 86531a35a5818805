package engine

import (
	"fmt"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/clock"
	"topicfs/internal/fault"
	"topicfs/internal/settings"
	"topicfs/internal/vfs"
)

// Partition is a sequence of records with rising offsets.
type Partition struct {
	// The locks, outermost first: checkpointing, saving, appending, syncing, reaping,
	// a segment's busy, listing, a segment's mu. Readers hold the last two only briefly.

	store  *Store
	topic  *Topic
	number int
	name   string // topic/number
	fs     *vfs.Fence
	dir    string

	loading gate
	loaded  atomic.Bool
	fresh   bool // it is being made, so no checkpoint speaks of it
	// brokerSynced is Kafka's recovery point, for a partition that has no state.
	brokerSynced int64

	list          atomic.Pointer[segmentList]
	start, logEnd atomic.Int64
	// firstOpen is the offset of the first open transaction, if any is open.
	firstOpen atomic.Int64
	// revision changes whenever a range of records may have come to look different.
	revision atomic.Int64
	// sparse is set before the first gap between batches is written. Until then
	// any gap is damage.
	sparse atomic.Bool
	// abutting means that a gap at the end of a segment is damage, even if sparse.
	abutting atomic.Bool
	// sparseIsSaved is false at first: whoever wrote the state may have died before the sync.
	sparseIsSaved atomic.Bool

	cursors atomic.Pointer[map[string]Cursor] // replaced under saving

	gone      atomic.Pointer[error] // why nothing works any more
	failed    atomic.Pointer[error] // why writes are refused
	damaged   atomic.Pointer[damage]
	lastFault atomic.Pointer[writeFault]

	appending  sync.Mutex
	lastStamp  atomic.Int64 // the last time given to a record
	lastWarned time.Time
	open       map[int64]openTransaction

	checkpointing sync.Mutex
	saving        sync.Mutex // summaries are being written, or segments removed
	// stranded has the segments that a failed swap was to replace. Their files must stay.
	stranded []*segment // guarded by saving

	syncing        sync.Mutex
	state          state // guarded by syncing
	stateIsDurable bool
	// syncedBase is the last segment whose name is known to be on the disk.
	syncedBase int64
	syncedEnd  atomic.Int64
	flusher    flusher

	listing    sync.Mutex    // the list is being changed, or held
	holds      map[*hold]int // how often each is open
	retired    map[*segment]bool
	startMoves []startMove
	reaper     clock.Timer

	reaping    sync.Mutex
	anyRetired atomic.Bool
	// expiredBefore is the start offset as it was file.delete.delay.ms ago.
	expiredBefore atomic.Int64
	expiries      atomic.Int64 // how often a delay has run out
	aliases       atomic.Int64
	compacted     atomic.Int64

	waking   sync.Mutex
	grown    chan struct{} // closed by the next append, if anyone waits
	progress progress      // also guarded by waking
}

func newPartition(t *Topic, number int) *Partition {
	p := &Partition{
		store: t.store, fs: &vfs.Fence{FS: t.store.fs}, topic: t, number: number, loading: newGate(), syncedBase: -1, holds: map[*hold]int{}, retired: map[*segment]bool{},
		name: fmt.Sprintf("%s/%d", t.name, number),
		dir:  t.store.path(partitionDirName(t.name, number)),
	}
	p.list.Store(&segmentList{})
	p.cursors.Store(&map[string]Cursor{})
	p.flusher.stopped = t.store.readOnly
	return p
}

// segmentList is the partition's segments at one moment, oldest first.
type segmentList struct {
	segments []*segment

	// ceilings[i] is the largest timestamp up to and including sealed segment i.
	// It is filled in as far as look-ups need.
	mu       sync.Mutex
	ceilings []int64
}

func (p *Partition) segments() []*segment { return p.list.Load().segments }

func (p *Partition) active() *segment {
	segments := p.segments()
	return segments[len(segments)-1]
}

// holding returns the index of the segment that covers offset, or 0 if all are later.
func holding(segments []*segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].base > offset })-1)
}

func (p *Partition) settings() *settings.Settings { return p.topic.settings.Load() }
func (p *Partition) path(name string) string      { return filepath.Join(p.dir, name) }
func (p *Partition) report(err error)             { p.store.report(p.name, err) }

// Settings returns the settings in force.
//
// It is not for use outside this module.
func (p *Partition) Settings() settings.Settings { return *p.settings() }

// Start returns the first retained offset.
func (p *Partition) Start() int64 { return p.start.Load() }

// End returns the offset that the next record will get or, unless the store
// reads uncommitted records, that of the first open transaction.
func (p *Partition) End() int64 {
	end := p.logEnd.Load()
	if first := p.firstOpen.Load(); first < end && !p.store.readUncommitted {
		return max(first, p.Start())
	}
	return end
}

// LogEnd returns the offset that the next record will get, even past an open transaction.
func (p *Partition) LogEnd() int64 { return p.logEnd.Load() }

// Modified returns when the partition was last written.
func (p *Partition) Modified() time.Time { return p.active().modTime() }

// Changed returns a channel that the next append closes, as does the end of the
// partition. Take it before the read that finds nothing, then wait on it.
func (p *Partition) Changed() <-chan struct{} {
	p.waking.Lock()
	defer p.waking.Unlock()
	if p.readable() != nil {
		ended := make(chan struct{})
		close(ended)
		return ended
	}
	if p.grown == nil {
		p.grown = make(chan struct{})
	}
	return p.grown
}

func (p *Partition) wake() {
	p.waking.Lock()
	defer p.waking.Unlock()
	if p.grown != nil {
		close(p.grown)
		p.grown = nil
	}
}

func (p *Partition) readable() error {
	if err := p.gone.Load(); err != nil {
		return *err
	}
	return nil
}

func (p *Partition) writable() error {
	if err := p.failed.Load(); err != nil {
		return *err
	}
	if p.store.readOnly {
		return errReadOnly
	}
	return p.readable()
}

// fail makes the partition refuse writes, because what the disk holds is no
// longer known. A second fsync could succeed without having written anything.
func (p *Partition) fail(cause error) error {
	if gone := p.readable(); gone != nil {
		return gone
	}
	err := fault.New(syscall.EIO, "%s refuses writes since %w; check the disk, then mount again", p.name, cause)
	if p.failed.CompareAndSwap(nil, &err) {
		p.report(err)
	}
	return *p.failed.Load()
}

// checkRange says whether from and to, which may lie ahead, can be read.
func (p *Partition) checkRange(from, to int64) error {
	switch start, end := p.Start(), p.End(); {
	case from < start && p.store.startHint != "":
		return fault.New(syscall.ERANGE, "offset %d is before the replica's start at @%d; %s", from, start, p.store.startHint)
	case from < start:
		return fault.New(syscall.ERANGE, "offset %d was deleted; the oldest is @%d", from, start)
	case from > end:
		return fault.New(syscall.ERANGE, "offset %d is past the end, which is @%d", from, end)
	case to < from:
		return fault.New(syscall.ERANGE, "the range ends at offset %d, before it starts at %d", to, from)
	}
	return p.readable()
}

func (p *Partition) close() error {
	p.checkpointing.Lock()
	defer p.checkpointing.Unlock()
	p.saving.Lock()
	defer p.saving.Unlock()
	p.appending.Lock()
	defer p.appending.Unlock()
	defer p.shut(errClosed)
	if p.store.readOnly {
		return nil
	}
	if active := p.active(); active.closeTimeIndex() {
		p.flusher.noteUnsaved(active)
	}
	if err := p.checkpoint((*segment).save); err != nil {
		return err
	}
	p.syncing.Lock()
	defer p.syncing.Unlock()
	return p.settleState()
}

func (p *Partition) moveAway(to string, withRecords bool) error {
	p.saving.Lock()
	defer p.saving.Unlock()
	p.appending.Lock()
	defer p.appending.Unlock()
	if err := p.readable(); err != nil {
		return err
	}
	if err := p.checkEmpty(); err != nil && !withRecords {
		return err
	}
	removed := fault.New(syscall.ESTALE, "partition %s was removed", p.name)
	if err := p.fs.MoveAway(p.dir, to, removed, func() { p.gone.Store(&removed) }); err != nil {
		return err
	}
	p.shut(removed)
	return nil
}

// shut ends all use of the partition. The caller holds saving and appending.
func (p *Partition) shut(reason error) {
	p.syncing.Lock()
	defer p.syncing.Unlock()
	p.gone.Store(&reason)
	p.release()
	p.wake()
}

func (p *Partition) release() {
	p.flusher.stop()
	p.freeRetired()
	for _, seg := range slices.Concat(p.segments(), p.stranded) {
		seg.release()
	}
}

func (p *Partition) checkEmpty() error {
	if p.Start() < p.logEnd.Load() {
		return fault.New(syscall.ENOTEMPTY, "%s holds records; `echo delete-before end > ctl` deletes them", p.name)
	}
	return nil
}
