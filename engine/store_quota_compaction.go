package engine

import (
	"time"
)

// Compaction frees space at no cost in records, so under a quota it comes before any deletion, and
// before any write is refused. On a disk that is filling up, it comes while there is still room for it.

const (
	// leastDirtyShare bounds that work: a partition is rewritten once for each such share of it that is written.
	leastDirtyShare = 8
	// compactionPause is how often a partition is compacted for the refused writes of other topics.
	compactionPause = time.Minute
)

// CanCompact says that the store has been given a compactor.
func (q *quota) CanCompact() {
	q.canCompact.Store(true)
	if q.deferred.Swap(false) {
		go q.enforce()
	}
}

// enforceAtOpen cuts nothing while compaction could make room, since nothing can compact yet. Room is
// then made once CanCompact is called, or by the first write.
func (q *quota) enforceAtOpen() {
	if q.used() <= q.line() {
		return
	}
	for p := range q.store.LoadedPartitions() {
		if p.Settings().Compact && isDirtyEnough(p, compactionForRoom{}) {
			q.deferred.Store(true)
			return
		}
	}
	q.enforce()
}

// compactionForRoom is a partition's latest compaction for the quota.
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
func untriedBytes(p *Partition, last compactionForRoom) (untried, total int64) {
	from := max(p.Compacted(), last.end)
	for _, seg := range p.Set().all() {
		end := seg.limit()
		total += end.Position
		if end.Offset > from {
			untried += end.Position
		}
	}
	return untried, total
}

// isDirtyEnough reports whether compacting the partition comes before deleting other topics' records.
func isDirtyEnough(p *Partition, last compactionForRoom) bool {
	untried, total := untriedBytes(p, last)
	return untried >= leastDirtyBytes && untried >= total/leastDirtyShare
}

// mayCompactFor says what is tried before a topic's write is refused.
func mayCompactFor(writer string) func(*Partition, compactionForRoom) bool {
	return func(p *Partition, last compactionForRoom) bool {
		untried, _ := untriedBytes(p, last)
		return untried > 0 && (p.TopicName() == writer || p.Dir().clock.Now().Sub(last.began).Abs() >= compactionPause)
	}
}

// startCompactions starts on the compacted partitions that are wanted, and returns all that are being
// compacted for room. The caller holds cutting.
func (q *quota) startCompactions(isWanted func(*Partition, compactionForRoom) bool) (underWay []*Partition) {
	if !q.canCompact.Load() {
		return nil
	}
	latest := map[*Partition]compactionForRoom{} // This leaves out the partitions that are gone.
	for p := range q.store.LoadedPartitions() {
		if !p.Settings().Compact {
			continue
		}
		last := q.compactions[p]
		if last.isUnderWay() {
			underWay = append(underWay, p)
		} else if isWanted(p, last) {
			last = startCompaction(p)
			underWay = append(underWay, p)
		}
		latest[p] = last
	}
	q.compactions = latest
	return underWay
}

func startCompaction(p *Partition) compactionForRoom {
	c := compactionForRoom{done: make(chan struct{}), began: p.Dir().clock.Now(), end: p.LogEnd()}
	go func() {
		defer close(c.done)
		p.CompactForRoom()
	}()
	return c
}

// awaitCompactions returns once they have made room, or are all done. The caller holds cutting.
func (q *quota) awaitCompactions(partitions []*Partition) {
	for _, p := range partitions {
		if q.used() > q.line() {
			<-q.compactions[p].done
			q.freeHeldFiles()
		}
	}
}
