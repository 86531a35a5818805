package cleaner

import (
	"context"
	"fmt"

	"topicfs/engine/partition"
	"topicfs/internal/syntax/settings"
)

// deletions is the offsets below which each rule of retention deletes. One that deletes nothing has 0.
type deletions struct {
	bySize, byAge int64
	// byGreatAge is like byAge, but for segments so old that their tombstones no longer wait for the values
	// that they hide in other partitions.
	byGreatAge int64
}

// planRetention applies the limit on size, and then that on age. Each deletes from the oldest segment
// on, and stops at the first that it keeps.
func planRetention(segments []partition.SegmentInfo, set settings.Settings) (d deletions) {
	var total int64
	for _, s := range segments {
		total += s.Bytes
	}
	take := func(isDue func(partition.SegmentInfo) bool) (offset int64) {
		for set.Delete && len(segments) > 0 && !segments[0].Unstable {
			oldest := segments[0]
			isEmptyAndSealed := oldest.Bytes == 0 && len(segments) > 1
			if !isEmptyAndSealed && !isDue(oldest) {
				break
			}
			total -= oldest.Bytes
			offset = oldest.End
			segments = segments[1:]
		}
		return offset
	}
	d.bySize = take(func(s partition.SegmentInfo) bool {
		return set.RetentionBytes >= 0 && total-s.Bytes >= set.RetentionBytes
	})
	// A value that a tombstone hides is in a segment that expires at most segment.ms after the tombstone's.
	// So twice that is long enough to wait.
	d.byGreatAge = take(func(s partition.SegmentInfo) bool {
		return set.RetentionMs >= 0 && s.AgeMs > set.RetentionMs && (s.AgeMs-set.RetentionMs)/2 > set.SegmentMs
	})
	d.byAge = max(d.byGreatAge, take(func(s partition.SegmentInfo) bool { return set.RetentionMs >= 0 && s.AgeMs > set.RetentionMs }))
	return d
}

func hasRetention(set settings.Settings) bool {
	return set.Delete && (set.RetentionMs >= 0 || set.RetentionBytes >= 0)
}

func (c *Cleaner) retain(ctx context.Context, p *partition.Partition, set settings.Settings) error {
	if !hasRetention(set) {
		return nil
	}
	segments, err := p.Segments(ctx)
	if err != nil {
		return err
	}
	due := planRetention(segments, set)
	deleteBefore := func(offset int64) error {
		if offset <= segments[0].Base {
			return nil
		}
		return p.DeleteBefore(offset)
	}
	sizeRule, ageRule := fmt.Sprintf("retention.bytes=%d", set.RetentionBytes), fmt.Sprintf("retention.ms=%d", set.RetentionMs)
	if err := c.logDeletion(p, sizeRule, func() error { return deleteBefore(due.bySize) }); err != nil {
		return err
	}
	err = c.logDeletion(p, ageRule, func() error {
		offset, err := c.store.Keys().FirstNeededTombstone(ctx, p, due.byGreatAge, due.byAge)
		if err != nil {
			return err
		}
		return deleteBefore(offset)
	})
	if err != nil {
		return err
	}
	// A segment that was written before retention.bytes was set can be far larger than that, and is cut.
	if limit := set.RetentionBytes; limit >= 0 && !set.OwnSegmentBytes && p.Meters().DiskBytes-limit > max(limit/5, set.SegmentBytes) {
		return c.logDeletion(p, sizeRule, func() error { return p.TrimTo(ctx, limit) })
	}
	return nil
}

// logDeletion runs a deletion, and logs the offsets that it has taken, even if it then failed.
func (c *Cleaner) logDeletion(p *partition.Partition, rule string, deletion func() error) error {
	first := p.Start()
	err := deletion()
	if start := p.Start(); start > first {
		c.logger.Info("retention deleted records", "partition", p.Name(), "first", first, "last", start-1, "rule", rule)
	}
	return err
}
