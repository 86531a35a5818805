package segmentset

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
)

// Set owns a partition's list of segments, and the holds that readers have on them.
//
// Its invariant: the list is never empty once loaded, and is in order of base. A
// segment that leaves it keeps its files while a hold needs them, within
// file.delete.delay.ms; see partition_retire.go.
type Set struct {
	Dir    *segment.Dir
	Shared *Resources
	bounds

	// reaping is held while retired segments are freed, so that closing the partition
	// can wait for that.
	reaping sync.Mutex

	// mu is held only briefly. It guards the six fields below it, and most of each hold.
	mu         sync.Mutex
	holds      map[*Hold]int // how many times each is open
	standings  map[*segment.Segment]*standing
	retired    map[*segment.Segment]bool // those that are hidden, and wait to be freed
	startMoves []startMove
	reaper     clock.Timer
	eras       eras

	// Once the partition is loaded, these are changed under mu. They are read without it.
	list          atomic.Pointer[segmentList]
	anyRetired    atomic.Bool
	expiredBefore atomic.Int64
	// expiries goes up whenever something that readers could read stops being readable.
	expiries atomic.Int64
}

// segmentList is the segments at one moment, oldest first. A change makes a new list.
type segmentList struct {
	segments []*segment.Segment

	// These are caches, guarded by mu, that look-ups fill as far as they need.
	mu       sync.Mutex
	maxTimes []int64 // element i is the largest timestamp in the first i+1 sealed segments
	minTimes []int64 // element i is the smallest timestamp in the last i+1 sealed segments
}

// Resources is what all the sets of a store share. It never changes.
type Resources struct {
	// Stash keeps what the next process needs to restore this one's readers.
	Stash handover.Store
	// Readers bounds the memory that readers keep between their calls.
	Readers *budget.Budget
	// startHint is added to the error for an offset before the start.
	startHint string

	retiredKeys map[string][]handover.Key // by partition, the retired segments that the last process left
}

// NewResources takes in what an earlier process has left in a store.
func NewResources(left handover.Store, c clock.Clock, startHint string) *Resources {
	const readersBudget = 24 << 20
	r := &Resources{Stash: left, Readers: budget.New(readersBudget, segment.InUseBudget, c), startHint: startHint, retiredKeys: map[string][]handover.Key{}}
	for _, key := range left.Keys(handover.Retired) {
		r.retiredKeys[key.Name] = append(r.retiredKeys[key.Name], key)
	}
	return r
}

// standing is when a segment came and went, and who still needs it.
type standing struct {
	addedIn   int64     // the era in which compaction made it, or 0
	removedIn int64     // the first era that is without it
	holders   int       // how many holds have it, once it is retired
	compacted bool      // compaction replaced it, rather than retention deleting it
	idleSince time.Time // when its file.delete.delay.ms began
}

// standingOf returns a segment's standing. That of a freed one is not kept. The caller holds mu.
func (set *Set) standingOf(s *segment.Segment) *standing {
	found := set.standings[s]
	if found == nil {
		found = new(standing)
		if !s.IsFreed() {
			set.standings[s] = found
		}
	}
	return found
}

// New returns an empty set, which loading must fill.
func New(h *segment.Dir, resources *Resources) *Set {
	set := &Set{Dir: h, Shared: resources, holds: map[*Hold]int{}, standings: map[*segment.Segment]*standing{}, retired: map[*segment.Segment]bool{}}
	set.bounds.readUncommitted = h.ReadUncommitted
	set.list.Store(&segmentList{})
	return set
}

// ExpiredBefore returns the start as it was file.delete.delay.ms ago. No reader is given a record below it.
func (set *Set) ExpiredBefore() int64 { return set.expiredBefore.Load() }

// Changes returns a number that goes up whenever bytes that were read may have become stale.
func (set *Set) Changes() int64 { return set.Dir.Revision() + set.expiries.Load() }

// Release closes the files of all the segments, and of those that are retired. It removes none.
func (set *Set) Release() {
	for _, seg := range slices.Concat(set.All(), set.allRetired()) {
		seg.Release()
	}
}

// All returns the segments, oldest first. The caller must not change the slice.
func (set *Set) All() []*segment.Segment { return set.list.Load().segments }

// Active returns the last segment, the only one that takes appends.
func (set *Set) Active() *segment.Segment {
	segments := set.All()
	return segments[len(segments)-1]
}

// Restore sets the list while the partition loads.
func (set *Set) Restore(segments []*segment.Segment) {
	for i, seg := range segments {
		seg.SetSealed(i < len(segments)-1)
	}
	set.list.Store(&segmentList{segments: slices.Clip(segments)})
}

// Add makes seg the active segment.
func (set *Set) Add(seg *segment.Segment) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.Active().SetSealed(true)
	// Older lists may share the array, but none of them is long enough to see the new element.
	set.list.Store(&segmentList{segments: append(set.All(), seg)})
}

// Replace takes a run of sealed segments out of the list, puts with in their place
// unless it is nil, and moves the start up to start. The caller must then retire them.
func (set *Set) Replace(old []*segment.Segment, with *segment.Segment, start int64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for h := range set.holds {
		h.catchUp() // it may not know yet of a segment that is about to leave
		h.noteRetired(old)
	}
	now, segments := set.Dir.Clock.Now(), set.All()
	set.eras.current++
	set.eras.announced = set.eras.current
	// The start moves first, so that a reader who misses a segment finds its offsets deleted.
	if start > set.Start() {
		set.bounds.start.Store(start)
		set.startMoves = append(set.startMoves, startMove{start, now})
	}
	if len(old) > 0 {
		i := segment.Covering(segments, old[0].Base)
		var added []*segment.Segment
		if with != nil {
			with.SetSealed(true)
			set.noteRewrittenLocked(with)
			added = append(added, with)
		}
		set.list.Store(&segmentList{segments: slices.Concat(segments[:i], added, segments[i+len(old):])})
	}
	for _, seg := range old {
		set.markRetired(seg, set.eras.current, with != nil, now)
	}
	set.saveEras()
	set.Dir.Revise()
}

// SkipTo moves the end up to offset, where the appender has just started a segment after
// sealed. With restart the start moves there too, and open readers fail with no delay: one
// that went on would miss the skipped offsets without noticing.
func (set *Set) SkipTo(sealed *segment.Segment, offset int64, restart bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	sealed.StretchTo(offset)
	if restart {
		set.bounds.start.Store(offset)
		set.expiredBefore.Store(offset)
		set.expiries.Add(1)
	}
	set.bounds.logEnd.Store(offset)
}

// ReadError is what a reader's caller gets if err stopped it at offset. It keeps any damage for Stats.
func (set *Set) ReadError(err error, offset int64) error {
	if d, ok := errors.AsType[*segment.DamageError](err); ok {
		return set.Dir.NoteDamage(d)
	} else if errors.Is(err, segment.ErrGone) {
		return overtaken(offset, set.Start())
	}
	return err
}
