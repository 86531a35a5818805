package quota

import (
	"time"

	"topicfs/engine/partition"
)

const (
	// dirtyShare bounds the work of compacting for room: at least this fraction of a partition must be new.
	dirtyShare = 8
	// pause is the least time between two cleanings of a partition, if the second is unlikely to help.
	pause = time.Minute
)

// EnableCleaning tells the quota that partitions can now be compacted and packed, because the store has a cleaner.
func (q *Quota) EnableCleaning() {
	q.canClean.Store(true)
	if q.enforceLater.Swap(false) {
		go q.Enforce()
	}
}

// EnforceAtOpen is Enforce for a store that has no cleaner yet. If compaction or packing could make room, it
// deletes nothing, and leaves the work to EnableCleaning or to the first write.
func (q *Quota) EnforceAtOpen() {
	canWait := false
	q.eachPartitionWhile(q.needsRoom, func(p *partition.Partition) {
		_, canPack := nextToPack(p)
		canWait = canWait || canPack || p.Settings().Compact && isDirtyEnough(p, cleaning{})
	})
	if canWait {
		q.enforceLater.Store(true)
	} else if q.needsRoom() {
		q.Enforce()
	}
}

// cleaning is a compaction, a packing or a deletion in one partition that the quota has started to make room. The zero value means none.
type cleaning struct {
	done   chan struct{}
	began  time.Time
	logEnd int64 // where the partition ended when it began
}

func (c cleaning) isUnderWay() bool {
	select {
	case <-c.done:
		return false
	default:
		return c.done != nil
	}
}

// dirtyBytes returns the size of the segments with records that no compaction has yet seen, and that of all segments.
func dirtyBytes(p *partition.Partition, last cleaning) (dirty, total int64) {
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
func isDirtyEnough(p *partition.Partition, last cleaning) bool {
	dirty, total := dirtyBytes(p, last)
	return dirty >= partition.LeastDirtyBytes && dirty >= total/dirtyShare
}

// isWorthALastTry reports whether to compact a partition, however little of it is new, before
// the write that has made this claim is refused.
func (c claim) isWorthALastTry(p *partition.Partition, last cleaning) bool {
	dirty, _ := dirtyBytes(p, last)
	return dirty > 0 && (p.TopicName() == c.topic || hasRested(p, last.began))
}

func hasRested(p *partition.Partition, since time.Time) bool {
	return p.Dir().Clock.Now().Sub(since).Abs() >= pause
}

// startCompactions starts compacting each partition of a compacted topic that isWanted chooses. It returns
// those compactions, and any earlier ones that are still under way. The caller holds makingRoom.
func (q *Quota) startCompactions(isWanted func(p *partition.Partition, last cleaning) bool) (underWay []cleaning) {
	if !q.canClean.Load() {
		return nil
	}
	latest := map[*partition.Partition]cleaning{} // The map is made anew, so that it forgets removed partitions.
	for _, partitions := range q.store.Topics() {
		for _, p := range partitions {
			if !p.Settings().Compact {
				continue
			}
			last := q.compactions[p]
			if last.isUnderWay() {
				underWay = append(underWay, last)
			} else if isWanted(p, last) {
				last = startCleaning(p, p.CompactForRoom)
				underWay = append(underWay, last)
			}
			latest[p] = last
		}
	}
	q.compactions = latest
	return underWay
}

func startCleaning(p *partition.Partition, clean func()) cleaning {
	c := cleaning{done: make(chan struct{}), began: p.Dir().Clock.Now(), logEnd: p.LogEnd()}
	go func() {
		defer close(c.done)
		clean()
	}()
	return c
}

// awaitCompactions returns once the compactions have made enough room, or are all done.
func (q *Quota) awaitCompactions(underWay []cleaning) {
	for _, c := range underWay {
		if q.needsRoom() {
			<-c.done
			q.freeHeldSegments()
		}
	}
}
