package cleaner

import (
	"math"

	"topicfs/engine/partition"
	"topicfs/internal/syntax/settings"
)

// plan is what compaction may do to a partition.
type plan struct {
	// cleanable is the segments that may be rewritten. From dirtyFrom on, their
	// records are new to compaction.
	cleanable []partition.SegmentInfo
	dirtyFrom int64
	// due says that the settings call for compaction now, even if nobody has asked for it.
	due bool
}

func (p plan) end() int64 { return p.cleanable[len(p.cleanable)-1].End }

func planCompaction(segments []partition.SegmentInfo, dirtyFrom int64, set settings.Settings) plan {
	p := plan{dirtyFrom: dirtyFrom}
	var dirty, total int64
	for _, s := range segments[:len(segments)-1] {
		isDirty := s.End > dirtyFrom
		if s.Unstable || isDirty && set.MinCompactionLagMs > 0 && s.AgeMs < set.MinCompactionLagMs {
			break
		}
		p.cleanable = append(p.cleanable, s)
		total += s.Bytes
		if isDirty {
			dirty += s.Bytes
		}
		p.due = p.due || isDirty && overdue(s, set) || s.HasExpiredTombstones
	}
	p.due = p.due || dirty > 0 && float64(dirty) >= set.MinCleanableDirtyRatio*float64(total)
	return p
}

// overdue reports whether a segment's first record has waited for compaction too long.
func overdue(s partition.SegmentInfo, set settings.Settings) bool {
	return s.Bytes > 0 && s.FirstAgeMs > set.MaxCompactionLagMs
}

// group cuts the segments that start below until into runs that can become one
// segment, and returns the offsets that bound each.
func group(segments []partition.SegmentInfo, until int64, set settings.Settings) (runs [][2]int64) {
	// A merged segment's indexes must fit segment.index.bytes too.
	const timeEntrySize, minBatchSize = 12, 61
	entries := set.SegmentIndexBytes / timeEntrySize
	maxBytes := min(set.SegmentBytes, entries*min(max(set.IndexIntervalBytes, minBatchSize), math.MaxInt32))
	var size int64
	for _, s := range segments {
		if s.Base >= until {
			break
		}
		if last := len(runs) - 1; last >= 0 && size+s.Bytes <= maxBytes && s.End-1-runs[last][0] <= math.MaxInt32 {
			runs[last][1] = s.End
			size += s.Bytes
		} else {
			runs = append(runs, [2]int64{s.Base, s.End})
			size = s.Bytes
		}
	}
	return runs
}
