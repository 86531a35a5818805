package quota

import (
	"fmt"
	"slices"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

func allowsCuts(set settings.Settings) bool { return !set.Compact && set.RetentionMs >= 0 }

// sizesFor returns the size that a claim's topic counts as, and that of the largest topic.
func (q *Quota) sizesFor(c claim) (own, largest int64) {
	for _, topic := range q.store.TopicNames() {
		largest = max(largest, q.meter.Used(topic))
	}
	if !c.mayUseAll {
		own = q.meter.Used(c.topic)
	}
	return own, largest
}

// cut deletes records until there is room for a claim, or refuses it.
func (q *Quota) cut(c claim) error {
	var victims []*victim
	for p := range q.store.LoadedPartitions() {
		topic := p.TopicName()
		if !allowsCuts(p.Settings()) {
			continue
		}
		if len(victims) == 0 || victims[len(victims)-1].name != topic {
			victims = append(victims, &victim{name: topic})
		}
		v := victims[len(victims)-1]
		v.partitions = append(v.partitions, p)
	}
	for _, v := range victims {
		v.weigh()
	}
	own, largest := q.sizesFor(c)
	limit := q.max - max(q.uncountedPositions(), int64(float64(q.headroom())*float64(own)/float64(max(largest, 1))))
	for q.used() > q.line() {
		over := q.used() - limit
		v := chooseVictim(victims, c.topic, over, q.max/sparedShare, c.size == 0)
		switch {
		case v != nil && q.cutOldest(v):
		case over <= 0:
			return nil
		case v != nil: // a smaller topic must not pay in its place
			return errPinned
		default:
			return fault.Of(datadir.ErrOverQuota, "the data directory has used %d of its %d bytes, and too few records may be deleted to make room", q.meter.Total(), q.max)
		}
	}
	return nil
}

// victim is a topic that allows deletion.
type victim struct {
	name       string
	partitions []*partition.Partition // those that have records to give
	bytes      int64                  // of their logs, which is what cutting can free
}

func (v *victim) weigh() {
	v.partitions, v.bytes = slices.DeleteFunc(v.partitions, func(p *partition.Partition) bool { return p.Start() >= p.End() || p.Writable() != nil }), 0
	for _, p := range v.partitions {
		v.bytes += p.Meters().DiskBytes
	}
}

// chooseVictim returns the topic to cut for a writer that is over its limit by so much, or nil. Nothing is cut
// for a write that would be refused even so, unless anyGain is set. Only a topic's own writes take spared bytes.
func chooseVictim(victims []*victim, writer string, over, spared int64, anyGain bool) *victim {
	var largest, own *victim
	spare := -spared
	for _, v := range victims {
		if spare += v.bytes; largest == nil || v.bytes > largest.bytes {
			largest = v
		}
		if v.name == writer {
			own = v
		}
	}
	switch {
	case spare > 0 && (anyGain || over <= spare):
		return largest
	case own != nil && over > 0 && over <= own.bytes:
		return own
	}
	return nil
}

// cutOldest cuts the partition with the oldest segment. It reports false if a snapshot has pinned them all.
func (q *Quota) cutOldest(v *victim) bool {
	var oldest *partition.Partition
	var oldestTime int64
	for _, p := range v.partitions {
		if at := lastDateOrArrival(p.Set().All()[0]); !p.Set().HasPinnedHold() && (oldest == nil || at < oldestTime) {
			oldest, oldestTime = p, at
		}
	}
	if oldest == nil {
		return false
	}
	from, to, err := oldest.DeleteOldest((q.used()-q.line())/int64(len(v.partitions)), 2*q.SegmentBytes())
	if err == nil {
		oldest.Dir().Report(fault.Of(datadir.ErrOverQuota, "offsets %d to %d were deleted, to keep the data directory within %d bytes", from, to-1, q.max))
	} else {
		oldest.Dir().Report(fmt.Errorf("cannot delete records to make room: %w", err))
		v.partitions = slices.DeleteFunc(v.partitions, func(p *partition.Partition) bool { return p == oldest })
	}
	v.weigh()
	return true
}

func lastDateOrArrival(s *segment.Segment) int64 {
	return max(s.Known().MaxTime, s.ModTime().UnixMilli())
}
