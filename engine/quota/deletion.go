package quota

import (
	"fmt"
	"slices"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// startDeletion starts to delete the oldest segment, and reports whether a write may go ahead meanwhile. A
// deletion waits for several syncs, and a store at its limit would otherwise spend most of its time on those.
func (q *Quota) startDeletion(c claim) bool {
	if !q.canClean.Load() || c.size == 0 || !q.mayWriteMeanwhile() {
		return false
	}
	victims, ownLimit := q.survey(c)
	v := q.chooseVictim(victims, c, q.used()-ownLimit)
	oldest := v.oldest()
	if oldest == nil {
		return false
	}
	end := oldest.Set().All()[0].Limit()
	if end.Position > q.largestToDeleteWhole() { // The copy of its rest needs all the room that there is.
		return false
	}
	// By the time that the deletion runs, the segment may have new records, or retention may have removed it.
	spared := max(end.Offset, oldest.Start()+1)
	q.deletion.Store(new(startCleaning(oldest, func() { q.deleteOldest(v, oldest, spared) })))
	return true
}

// largestToDeleteWhole returns the size above which a segment is cut in parts. Only one from before the limit was set is that large.
func (q *Quota) largestToDeleteWhole() int64 { return 2 * q.SegmentBytes() }

// deleteFor deletes the oldest records until there is room for a write. If too few may be deleted, it lets
// the write use its topic's part of the headroom, or else refuses it.
func (q *Quota) deleteFor(c claim) error {
	victims, ownLimit := q.survey(c)
	for q.needsRoom() {
		excess := q.used() - ownLimit
		v := q.chooseVictim(victims, c, excess)
		if oldest := v.oldest(); oldest != nil {
			q.deleteOldest(v, oldest, record.NoEnd)
			continue
		}
		switch {
		case excess <= 0:
			return nil
		case v != nil: // A snapshot holds that topic's records, and a smaller topic must not pay in its place.
			return errHeldBySnapshot
		}
		return fault.Of(datadir.ErrOverQuota, "the data directory has used %d of its %d bytes, and too few records may be deleted to make room", q.meter.Total(), q.limit)
	}
	return nil
}

// survey returns what may be deleted of each topic, and the size up to which a write may take the directory.
func (q *Quota) survey(c claim) (victims []*victim, ownLimit int64) {
	var ownSize, largestSize int64
	for topic, partitions := range q.store.Topics() {
		size := q.meter.Used(topic)
		largestSize = max(largestSize, size)
		if topic == c.topic && !c.mayUseAllHeadroom {
			ownSize = size
		}
		v := &victim{name: topic, partitions: partitions}
		v.weigh()
		victims = append(victims, v)
	}
	// The largest topic may use none of the headroom, one of half its size may use half, and so on.
	forbidden := int64(float64(q.headroom()) * float64(ownSize) / float64(max(largestSize, 1)))
	return victims, q.limit - max(forbidden, q.uncountedPositions())
}

// victim is what the quota may delete of one topic to make room.
type victim struct {
	name       string
	partitions []*partition.Partition // those that allow deletion and have records
	bytes      int64                  // the size of their logs
}

// weigh drops the partitions from which nothing may be deleted, and adds up the size of the others.
func (v *victim) weigh() {
	v.partitions = slices.DeleteFunc(v.partitions, func(p *partition.Partition) bool {
		set := p.Settings()
		return set.Compact || set.RetentionMs < 0 || p.Start() >= p.DeletableEnd() || p.Writable() != nil
	})
	v.bytes = 0
	for _, p := range v.partitions {
		v.bytes += p.Meters().DiskBytes
	}
}

// chooseVictim returns the topic to delete from, for a write that is excess bytes over its topic's limit.
// It returns nil if the write would be refused even after deleting, so that no record is lost for nothing.
func (q *Quota) chooseVictim(victims []*victim, c claim, excess int64) *victim {
	var largest, own *victim
	deletable := -q.limit / sparedShare
	for _, v := range victims {
		deletable += v.bytes
		if largest == nil || v.bytes > largest.bytes {
			largest = v
		}
		if v.name == c.topic {
			own = v
		}
	}
	switch {
	case deletable > 0 && (excess <= deletable || c.size == 0): // Enforce claims no size, and any gain helps it.
		return largest
	case own != nil && excess > 0 && excess <= own.bytes: // A topic's own writes may delete all its records.
		return own
	}
	return nil
}

// oldest returns the partition that has the topic's oldest segment. It returns nil if v is, or if a snapshot
// is copying all its partitions.
func (v *victim) oldest() (oldest *partition.Partition) {
	if v == nil {
		return nil
	}
	var oldestTime int64
	for _, p := range v.partitions {
		first := p.Set().All()[0]
		lastWritten := max(first.Known().MaxTime, first.ModTime().UnixMilli())
		if !p.Set().HasPinnedHold() && (oldest == nil || lastWritten < oldestTime) {
			oldest, oldestTime = p, lastWritten
		}
	}
	return oldest
}

// deleteOldest deletes the oldest segment of one of a topic's partitions, but nothing from the offset spared on.
func (q *Quota) deleteOldest(v *victim, oldest *partition.Partition, spared int64) {
	wanted := (q.used() - q.threshold()) / int64(len(v.partitions))
	from, to, err := oldest.DeleteOldest(wanted, q.largestToDeleteWhole(), spared)
	if err == nil && from < to {
		oldest.Dir().Report(fault.Of(datadir.ErrOverQuota, "offsets %d to %d were deleted, to keep the data directory within %d bytes", from, to-1, q.limit))
	} else if err != nil {
		oldest.Dir().Report(fmt.Errorf("cannot delete records to make room: %w", err))
		v.partitions = slices.DeleteFunc(v.partitions, func(p *partition.Partition) bool { return p == oldest })
	}
	v.weigh()
}
