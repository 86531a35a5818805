package quota

import (
	"time"

	"topicfs/engine/partition"
)

const (
	// dirtyShare bounds the work of compacting for room: at least this fraction of a partition must be new.
	dirtyShare = 8
	// compactionPause is the least time between two compactions of a partition for other topics' refused writes.
	compactionPause = time.Minute
)

// EnableCompaction tells the quota that partitions can now be compacted, because the store has a cleaner.
func (q *Quota) EnableCompaction() {
	q.canCompact.Store(true)
	if q.enforceLater.Swap(false) {
		go q.Enforce()
	}
}

// EnforceAtOpen is Enforce for a store that has no cleaner yet. If compaction could make room, it deletes
// nothing, and leaves the work to EnableCompaction or to the first write.
func (q *Quota) EnforceAtOpen() {
	canWait := false
	q.eachPartitionWhile(q.needsRoom, func(p *partition.Partition) {
		canWait = canWait || p.Settings().Compact && isDirtyEnough(p, compaction{})
	})
	if canWait {
		q.enforceLater.Store(true)
	} else if q.needsRoom() {
		q.Enforce()
	}
}

// compaction is a compaction of one partition that the quota has started to make room. The zero value means none.
type compaction struct {
	done   chan struct{}
	began  time.Time
	logEnd int64 // where the partition ended when it began
}

func (c compaction) isUnderWay() bool {
	select {
	case <-c.done:
		return false
	default:
		return c.done != nil
	}
}

// dirtyBytes returns the size of the segments with records that no compaction has yet seen, and that of all segments.
func dirtyBytes(p *partition.Partition, last compaction) (dirty, total int64) {
	from := max(p.Compacted(), last.logEnd)
	for _, seg := range p.Set().All() {
		end := seg.Limit()
		total += end.Position
		if end.Offset > from {
			dirty += end.Position
		}
	}
	return dirty, total
}

// isDirtyEnough reports whether so much of a partition is new that compacting it should come before
// deleting other topics' records.
func isDirtyEnough(p *partition.Partition, last compaction) bool {
	dirty, total := dirtyBytes(p, last)
	return dirty >= partition.LeastDirtyBytes && dirty >= total/dirtyShare
}

// isWorthALastTry reports whether to compact a partition, however little of it is new, before
// the write that has made this claim is refused.
func (c claim) isWorthALastTry(p *partition.Partition, last compaction) bool {
	dirty, _ := dirtyBytes(p, last)
	return dirty > 0 && (p.TopicName() == c.topic || p.Dir().Clock.Now().Sub(last.began).Abs() >= compactionPause)
}

// startCompactions starts compacting each partition of a compacted topic that isWanted chooses. It returns
// those compactions, and any earlier ones that are still under way. The caller holds makingRoom.
func (q *Quota) startCompactions(isWanted func(p *partition.Partition, last compaction) bool) (underWay []compaction) {
	if !q.canCompact.Load() {
		return nil
	}
	latest := map[*partition.Partition]compaction{} // The map is made anew, so that it forgets removed partitions.
	for _, partitions := range q.store.Topics() {
		for _, p := range partitions {
			if !p.Settings().Compact {
				continue
			}
			last := q.compactions[p]
			if last.isUnderWay() {
				underWay = append(underWay, last)
			} else if isWanted(p, last) {
				last = startCompaction(p)
				underWay = append(underWay, last)
			}
			latest[p] = last
		}
	}
	q.compactions = latest
	return underWay
}

func startCompaction(p *partition.Partition) compaction {
	c := compaction{done: make(chan struct{}), began: p.Dir().Clock.Now(), logEnd: p.LogEnd()}
	go func() {
		defer close(c.done)
		p.CompactForRoom()
	}()
	return c
}

// awaitCompactions returns once the compactions have made enough room, or are all done.
func (q *Quota) awaitCompactions(underWay []compaction) {
	for _, c := range underWay {
		if q.needsRoom() {
			<-c.done
			q.freeHeldSegments()
		}
	}
}
