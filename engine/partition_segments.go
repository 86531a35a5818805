package engine

import (
	"errors"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"topicfs/internal/sys/clock"
)

// segmentSet owns a partition's list of segments, and the holds that readers have on them.
//
// Its invariant: the list is never empty once loaded, and is in order of base. A
// segment that leaves it keeps its files while a hold needs them, within
// file.delete.delay.ms; see partition_retire.go.
type segmentSet struct {
	*home
	bounds *bounds

	// reaping is held while retired segments are freed, so that closing the partition
	// can wait for that.
	reaping sync.Mutex

	// mu is held only briefly. It guards the five fields below it, most of each
	// hold, and each segment's retirement.
	mu         sync.Mutex
	holds      map[*hold]int // how many times each is open
	retired    map[*segment]bool
	startMoves []startMove
	reaper     clock.Timer
	eras       eras

	// Once the partition is loaded, these are changed under mu. They are read without it.
	list       atomic.Pointer[segmentList]
	anyRetired atomic.Bool
	// expiredBefore is the start offset as it was file.delete.delay.ms ago. No reader
	// is given a record below it.
	expiredBefore atomic.Int64
	// expiries goes up whenever something that readers could read stops being readable.
	expiries atomic.Int64
	// allDescribed is set once every summary covers its whole segment. New segments are born so.
	allDescribed atomic.Bool
}

// segmentList is the segments at one moment, oldest first. A change makes a new list.
type segmentList struct {
	segments []*segment

	// These are caches, guarded by mu, that look-ups fill as far as they need.
	mu       sync.Mutex
	maxTimes []int64 // element i is the largest timestamp in the first i+1 sealed segments
	minTimes []int64 // element i is the smallest timestamp in the last i+1 sealed segments
}

func newSegmentSet(h *home, b *bounds) *segmentSet {
	set := &segmentSet{home: h, bounds: b, holds: map[*hold]int{}, retired: map[*segment]bool{}}
	set.list.Store(&segmentList{})
	return set
}

func (set *segmentSet) all() []*segment { return set.list.Load().segments }

// active returns the last segment, the only one that takes appends.
func (set *segmentSet) active() *segment {
	segments := set.all()
	return segments[len(segments)-1]
}

// covering returns the index of the segment that covers offset, or 0 if all are later.
func covering(segments []*segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].base > offset })-1)
}

// restore sets the list while the partition loads.
func (set *segmentSet) restore(segments []*segment) {
	for i, seg := range segments {
		seg.sealed.Store(i < len(segments)-1)
	}
	set.list.Store(&segmentList{segments: slices.Clip(segments)})
}

// add makes seg the active segment.
func (set *segmentSet) add(seg *segment) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.active().sealed.Store(true)
	// Older lists may share the array, but none of them is long enough to see the new element.
	set.list.Store(&segmentList{segments: append(set.all(), seg)})
}

// replace takes a run of sealed segments out of the list, puts with in their place
// unless it is nil, and moves the start up to start. The caller must then retire them.
func (set *segmentSet) replace(old []*segment, with *segment, start int64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for h := range set.holds {
		h.catchUp() // it may not know yet of a segment that is about to leave
		h.noteRetired(old)
	}
	now, segments := set.clock.Now(), set.all()
	set.eras.current++
	set.eras.announced = set.eras.current
	// The start moves first, so that a reader who misses a segment finds its offsets deleted.
	if start > set.bounds.start.Load() {
		set.bounds.start.Store(start)
		set.startMoves = append(set.startMoves, startMove{start, now})
	}
	if len(old) > 0 {
		i := covering(segments, old[0].base)
		var added []*segment
		if with != nil {
			with.sealed.Store(true)
			set.noteRewritten(with)
			added = append(added, with)
		}
		set.list.Store(&segmentList{segments: slices.Concat(segments[:i], added, segments[i+len(old):])})
	}
	for _, seg := range old {
		seg.markRetired(set.eras.current, with != nil, now)
	}
	set.saveEras()
	set.revision.Add(1)
}

// skipTo moves the end up to offset, where the appender has just started a segment after
// sealed. With restart the start moves there too, and open readers fail with no delay: one
// that went on would miss the skipped offsets without noticing.
func (set *segmentSet) skipTo(sealed *segment, offset int64, restart bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	sealed.stretchTo(offset)
	if restart {
		set.bounds.start.Store(offset)
		set.expiredBefore.Store(offset)
		set.expiries.Add(1)
	}
	set.bounds.logEnd.Store(offset)
}

// readError is what a reader's caller gets if err stopped it at offset. It keeps any damage for Stats.
func (set *segmentSet) readError(err error, offset int64) error {
	if d, ok := errors.AsType[*DamageError](err); ok {
		return set.noteDamage(d)
	} else if errors.Is(err, errSegmentGone) {
		return overtaken(offset, set.bounds.start.Load())
	}
	return err
}
