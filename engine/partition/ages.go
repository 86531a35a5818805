package partition

import (
	"context"
	"errors"

	"topicfs/engine/segment"
)

// SegmentInfo is what a cleaning policy needs to know of a segment.
type SegmentInfo struct {
	// Base and End bound its offsets.
	Base, End int64
	Bytes     int64
	// AgeMs counts from the later of its last record's date and arrival, and FirstAgeMs from its first
	// record's date. Neither has any time that the clock has skipped.
	AgeMs, FirstAgeMs int64
	// HasExpiredTombstones means that delete.retention.ms is over for some of them.
	HasExpiredTombstones bool
	// Unstable means that it reaches into an open transaction.
	Unstable bool
}

// Segments describes the segments, oldest first. The last is the active one.
func (p *Partition) Segments(ctx context.Context) ([]SegmentInfo, error) {
	var all []SegmentInfo
	ages := p.store.calendar.ages()
	for _, seg := range p.segments.All() {
		sum, err := seg.Describe(ctx)
		if errors.Is(err, segment.ErrGone) {
			return p.Segments(ctx)
		} else if err != nil {
			return nil, err
		}
		end := seg.Limit()
		s := SegmentInfo{
			Base: seg.Base, End: end.Offset, Bytes: end.Position, AgeMs: ages.of(sum.MaxTime), FirstAgeMs: ages.of(sum.FirstTime),
			HasExpiredTombstones: p.isPast(sum.DeleteHorizon, ages), Unstable: end.Offset > p.segments.FirstOpen(),
		}
		// A replica only repeats its cluster, so it goes by the dates wherever it can.
		if !p.store.isReplica || sum.MaxTime < 0 || sum.DamagedAt >= 0 {
			s.AgeMs = min(s.AgeMs, ages.of(seg.ModTime().UnixMilli()), ages.of(p.arrived.At))
		}
		if sum.FirstTime < 0 {
			s.FirstAgeMs = s.AgeMs
		}
		all = append(all, s)
	}
	return all, nil
}

// isPast reports whether the time has come at which a batch's tombstones may go. horizon is -1 if none is set.
func (p *Partition) isPast(horizon int64, ages ages) bool {
	wait := p.dir.Settings().DeleteRetentionMs
	setAt := horizon - wait
	return horizon >= 0 && horizon <= ages.now-ages.steps.SkippedSince(setAt) && (p.arrived.At == 0 || ages.of(p.arrived.At) >= wait)
}
