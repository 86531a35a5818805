package segmentset

import (
	"slices"
	"sync"
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
)

// Resources is what all the sets of a store share. It never changes.
type Resources struct {
	// Stash keeps what the next process needs in order to restore this one's readers.
	Stash handover.Store
	// Readers bounds the memory that readers keep between their calls.
	Readers *budget.Budget

	startHint string
	// retiredKeys names the retired segments that the previous process left, by the name of their partition.
	retiredKeys map[string][]handover.Key
}

// NewResources returns the resources for a store that takes over from whichever process filled left.
// startHint is for a replica of a cluster: it is the advice to a reader who asks for an offset before the start.
func NewResources(left handover.Store, c clock.Clock, startHint string) *Resources {
	const readersBudget = 24 << 20
	retiredKeys := map[string][]handover.Key{}
	for _, key := range left.Keys(handover.Retired) {
		retiredKeys[key.Name] = append(retiredKeys[key.Name], key)
	}
	return &Resources{left, budget.New(readersBudget, segment.InUseBudget, c), startHint, retiredKeys}
}

// Set is a partition's list of segments, its start and end offsets, and the holds that readers have on the segments.
type Set struct {
	Dir    *segment.Dir
	Shared *Resources

	// Only the one append that is under way moves these two.
	logEnd, firstOpen atomic.Int64

	// reaping is held while retired segments are freed, so that closing the partition can wait for that.
	reaping sync.Mutex

	// mu is held only briefly. It guards the fields of this group, and most of each hold.
	mu         sync.Mutex
	holds      map[*Hold]int // It counts how many times each hold is open.
	lifetimes  map[*segment.Segment]*lifetime
	retired    map[*segment.Segment]bool // These have been renamed to *.deleted, and wait to be freed.
	startMoves []startMove
	reaper     clock.Timer
	eras       eras

	// Once the partition is loaded, these are changed under mu. They are read without it.
	list          atomic.Pointer[segmentList]
	start         atomic.Int64
	expiredBefore atomic.Int64
	anyRetired    atomic.Bool
	// expiries goes up whenever deleted records that open readers could still read stop being readable.
	expiries atomic.Int64
	// packings goes up whenever a packed segment takes another's place.
	packings atomic.Int64
}

// New returns an empty set. While the partition loads, it calls LoadEras, Restore, SetStart, SetLogEnd and
// SetFirstOpen, and then FinishLoading.
func New(dir *segment.Dir, resources *Resources) *Set {
	set := &Set{
		Dir: dir, Shared: resources,
		holds: map[*Hold]int{}, lifetimes: map[*segment.Segment]*lifetime{}, retired: map[*segment.Segment]bool{},
	}
	set.list.Store(&segmentList{})
	return set
}

// Start returns the first offset that has not been deleted.
func (set *Set) Start() int64 { return set.start.Load() }

// LogEnd returns the offset that the next record will get.
func (set *Set) LogEnd() int64 { return set.logEnd.Load() }

// FirstOpen returns the offset at which the oldest open transaction starts, or record.NoEnd if none is open.
func (set *Set) FirstOpen() int64 { return set.firstOpen.Load() }

// End returns the offset at which readers stop. That is LogEnd, or the start of the oldest open transaction
// if readers see only committed records.
func (set *Set) End() int64 {
	end := set.LogEnd()
	if first := set.FirstOpen(); first < end && !set.Dir.ReadUncommitted {
		return max(first, set.Start())
	}
	return end
}

// SetStart sets the start offset while the partition loads. After that, only Replace and SkipTo move it.
func (set *Set) SetStart(offset int64) { set.start.Store(offset) }

// SetLogEnd lets readers see the records below an offset.
func (set *Set) SetLogEnd(offset int64) { set.logEnd.Store(offset) }

// SetFirstOpen says where the oldest open transaction starts. It must come before the SetLogEnd that passes
// that offset, or readers could see records that are not committed.
func (set *Set) SetFirstOpen(offset int64) { set.firstOpen.Store(offset) }

// ExpiredBefore returns the offset below which even a reader that is already open gets no record. It follows
// the start offset, with a delay of up to file.delete.delay.ms.
func (set *Set) ExpiredBefore() int64 { return set.expiredBefore.Load() }

// Changes returns a number that goes up whenever bytes that a reader has read ahead may have become stale.
func (set *Set) Changes() int64 { return set.Dir.Revision() + set.expiries.Load() }

// Packings returns a number that goes up whenever a segment has been packed, before the old one is freed.
func (set *Set) Packings() int64 { return set.packings.Load() }

// All returns the segments, oldest first. The caller must not change the slice.
func (set *Set) All() []*segment.Segment { return set.list.Load().segments }

// Active returns the last segment, which is the only one that takes appends.
func (set *Set) Active() *segment.Segment {
	segments := set.All()
	return segments[len(segments)-1]
}

// Restore sets the whole list of segments, while the partition loads.
func (set *Set) Restore(segments []*segment.Segment) {
	for i, seg := range segments {
		seg.SetSealed(i < len(segments)-1)
	}
	set.list.Store(&segmentList{segments: slices.Clip(segments)})
}

// Add seals the active segment, and makes seg the active one.
func (set *Set) Add(seg *segment.Segment) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.Active().SetSealed(true)
	// Older lists may share the array, but none of them is long enough to see the new element.
	set.list.Store(&segmentList{segments: append(set.All(), seg)})
}

// Replace takes some consecutive sealed segments out of the list, and moves the start offset up to start.
// with is the rewritten segment that takes their place, or nil for a deletion. The caller must then call Retire.
func (set *Set) Replace(old []*segment.Segment, with *segment.Segment, cause Cause, start int64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for h := range set.holds {
		h.catchUp() // A hold may not know yet of a segment in its range that is about to leave.
		if cause != Packed || h.Verbatim {
			h.noteRetired(old)
		}
	}
	now := set.Dir.Clock.Now()
	set.eras.current++
	set.eras.announced = set.eras.current
	// The start moves first, so that a reader who misses a segment finds its offsets deleted.
	if start > set.Start() {
		set.start.Store(start)
		set.startMoves = append(set.startMoves, startMove{start, now})
	}
	if len(old) > 0 {
		var added []*segment.Segment
		if with != nil {
			with.SetSealed(old[len(old)-1].IsSealed())
			set.noteRewrittenLocked(with, cause)
			added = append(added, with)
		}
		all := set.All()
		i := segment.Covering(all, old[0].Base)
		set.list.Store(&segmentList{segments: slices.Concat(all[:i], added, all[i+len(old):])})
	}
	if cause == Packed {
		old[0].MarkPackedInto(with)
		set.packings.Add(1)
	} else {
		set.Dir.Revise()
	}
	for _, seg := range old {
		set.markRetired(seg, set.eras.current, cause, now)
	}
	set.saveEras()
}

// SkipTo moves the end up to offset, and leaves the offsets between unused. The caller has just started a
// segment there, after sealed. With restart, the start moves there too, and open readers fail at once,
// because one that went on would miss the skipped offsets without noticing.
func (set *Set) SkipTo(sealed *segment.Segment, offset int64, restart bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	sealed.StretchTo(offset)
	if restart {
		set.start.Store(offset)
		set.expiredBefore.Store(offset)
		set.expiries.Add(1)
	}
	set.logEnd.Store(offset)
}

// Release closes the files of all the segments, retired ones included. It removes none.
func (set *Set) Release() {
	set.mu.Lock()
	retired := set.retiredInOrder()
	set.mu.Unlock()
	for _, seg := range slices.Concat(set.All(), retired) {
		seg.Release()
	}
}
