package quota

import (
	"time"

	"topicfs/engine/partition"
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
func (q *Quota) CanCompact() {
	q.canCompact.Store(true)
	if q.deferred.Swap(false) {
		go q.Enforce()
	}
}

// EnforceAtOpen cuts nothing while compaction could make room, since nothing can compact yet. Room is
// then made once CanCompact is called, or by the first write.
func (q *Quota) EnforceAtOpen() {
	if q.used() <= q.line() {
		return
	}
	for p := range q.store.LoadedPartitions() {
		if p.Settings().Compact && isDirtyEnough(p, compactionForRoom{}) {
			q.deferred.Store(true)
			return
		}
	}
	q.Enforce()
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
func untriedBytes(p *partition.Partition, last compactionForRoom) (untried, total int64) {
	from := max(p.Compacted(), last.end)
	for _, seg := range p.Set().All() {
		end := seg.Limit()
		total += end.Position
		if end.Offset > from {
			untried += end.Position
		}
	}
	return untried, total
}

// isDirtyEnough reports whether compacting the partition comes before deleting other topics' records.
func isDirtyEnough(p *partition.Partition, last compactionForRoom) bool {
	untried, total := untriedBytes(p, last)
	return untried >= partition.LeastDirtyBytes && untried >= total/leastDirtyShare
}

// mayCompactFor says what is tried before a topic's write is refused.
func mayCompactFor(writer string) func(*partition.Partition, compactionForRoom) bool {
	return func(p *partition.Partition, last compactionForRoom) bool {
		untried, _ := untriedBytes(p, last)
		return untried > 0 && (p.TopicName() == writer || p.Dir().Clock.Now().Sub(last.began).Abs() >= compactionPause)
	}
}

// startCompactions starts on the compacted partitions that are wanted, and returns all that are being
// compacted for room. The caller holds cutting.
func (q *Quota) startCompactions(isWanted func(*partition.Partition, compactionForRoom) bool) (underWay []*partition.Partition) {
	if !q.canCompact.Load() {
		return nil
	}
	latest := map[*partition.Partition]compactionForRoom{} // This leaves out the partitions that are gone.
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

func startCompaction(p *partition.Partition) compactionForRoom {
	c := compactionForRoom{done: make(chan struct{}), began: p.Dir().Clock.Now(), end: p.LogEnd()}
	go func() {
		defer close(c.done)
		p.CompactForRoom()
	}()
	return c
}

// awaitCompactions returns once they have made room, or are all done. The caller holds cutting.
func (q *Quota) awaitCompactions(partitions []*partition.Partition) {
	for _, p := range partitions {
		if q.used() > q.line() {
			<-q.compactions[p].done
			q.freeHeldFiles()
		}
	}
}
