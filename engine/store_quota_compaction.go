package engine

import (
	"time"
)

// Compaction frees space at no cost in records, so under a quota it comes before any deletion, and
// before any write is refused.

const (
	// leastDirtyBytes is the least that is worth a compaction while there are other ways to make room.
	leastDirtyBytes = 64 << 10
	// compactionPause is how often a partition is compacted for the refused writes of other topics.
	compactionPause = time.Minute
)

// OnShortage names what seals and compacts a partition when the quota needs room.
func (s *Store) OnShortage(compact func(*Partition)) {
	if s.quota == nil {
		return
	}
	s.quota.compact.Store(&compact)
	if s.quota.deferred.Swap(false) {
		go s.quota.enforce()
	}
}

// enforceAtOpen cuts nothing while compaction could make room, since nothing can compact yet. Room is
// then made once OnShortage is called, or by the first write.
func (q *quota) enforceAtOpen() {
	if q == nil || q.used() <= q.line() {
		return
	}
	for p := range q.store.loadedPartitions() {
		if p.settings().Compact && p.isDirtyEnough() {
			q.deferred.Store(true)
			return
		}
	}
	q.enforce()
}

// compactionForRoom is a partition's latest compaction for the quota. quota.cutting guards it.
type compactionForRoom struct {
	done  chan struct{} // nil before the first
	began time.Time
	end   int64 // of the log by then
}

func (c compactionForRoom) isUnderWay() bool {
	if c.done == nil {
		return false
	}
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// untriedBytes returns the size of the segments with records that no compaction has seen, and of all.
func (p *Partition) untriedBytes() (untried, total int64) {
	from := max(p.Compacted(), p.forRoom.end)
	for _, seg := range p.segments.all() {
		end := seg.limit()
		total += end.Position
		if end.Offset > from {
			untried += end.Position
		}
	}
	return untried, total
}

// isDirtyEnough is the topic's own rule for when to compact, but with the active segment counted.
func (p *Partition) isDirtyEnough() bool {
	untried, total := p.untriedBytes()
	return untried >= leastDirtyBytes && float64(untried) >= p.settings().MinCleanableDirtyRatio*float64(total)
}

// mayCompactFor says what is tried before a topic's write is refused.
func mayCompactFor(writer string) func(*Partition) bool {
	return func(p *Partition) bool {
		untried, _ := p.untriedBytes()
		return untried > 0 && (p.topic() == writer || p.clock.Now().Sub(p.forRoom.began).Abs() >= compactionPause)
	}
}

// startCompactions starts on the compacted partitions that are wanted, and returns all that are being
// compacted for room. The caller holds cutting.
func (q *quota) startCompactions(isWanted func(*Partition) bool) (underWay []*Partition) {
	compact := q.compact.Load()
	for p := range q.store.loadedPartitions() {
		if compact == nil || !p.settings().Compact {
			continue
		}
		if !p.forRoom.isUnderWay() {
			if !isWanted(p) {
				continue
			}
			done := make(chan struct{})
			p.forRoom = compactionForRoom{done: done, began: p.clock.Now(), end: p.LogEnd()}
			go func() {
				defer close(done)
				(*compact)(p)
			}()
		}
		underWay = append(underWay, p)
	}
	return underWay
}

// awaitCompactions returns once they have made room, or are all done. The caller holds cutting.
func (q *quota) awaitCompactions(partitions []*Partition) {
	for _, p := range partitions {
		if q.used() > q.line() {
			<-p.forRoom.done
			q.freeHeldFiles()
		}
	}
}
