package engine

import (
	"time"
)

// Compaction frees space at no cost in records, so under a quota it comes before any deletion, and
// before any write is refused. On a disk that is filling up, it comes while there is still room for it.

const (
	// leastDirtyBytes is the least that is worth a compaction while there are other ways to make room.
	leastDirtyBytes = 64 << 10
	// leastDirtyShare bounds that work: a partition is rewritten once for each such share of it that is written.
	leastDirtyShare = 8
	// compactionPause is how often a partition is compacted for the refused writes of other topics.
	compactionPause = time.Minute
)

// OnShortage names what seals and compacts a partition when the disk or the quota needs room.
func (s *Store) OnShortage(compact func(*Partition)) {
	s.compact.Store(&compact)
	if s.quota != nil && s.quota.deferred.Swap(false) {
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

// isDirtyEnough reports whether compacting the partition comes before deleting other topics' records.
func (p *Partition) isDirtyEnough() bool {
	untried, total := p.untriedBytes()
	return untried >= leastDirtyBytes && untried >= total/leastDirtyShare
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
	compact := q.store.compact.Load()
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

// LargestRewrite returns the size up to which segments can be compacted at once in the disk's free space.
func (p *Partition) LargestRewrite() int64 { return max(p.freeOnDisk()/4, leastDirtyBytes) }

// compactIfDiskIsShort comes after each append to a compacted partition. Once the disk is full, the
// records that survive compaction may have nowhere to go.
func (p *Partition) compactIfDiskIsShort() {
	appended, checked := p.counts.bytes.Load(), p.roomCheckedAt.Load()
	if appended-checked < leastDirtyBytes || !p.roomCheckedAt.CompareAndSwap(checked, appended) {
		return
	}
	if compact := p.compact.Load(); compact != nil && p.segments.active().limit().Position >= p.LargestRewrite() {
		(*compact)(p)
	}
}
