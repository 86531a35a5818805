package partition

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// Stats describes a partition at one moment, for its user.
type Stats struct {
	Start, End int64
	// FirstTimestamp is that of the first record, and LastTimestamp the largest in the last segment that
	// has records. Each is -1 if there is none.
	FirstTimestamp, LastTimestamp int64
	Segments                      int
	// DiskBytes is the size of the segments' logs.
	DiskBytes int64
	// Failure is why the partition refuses all writes, or nil.
	Failure error
	// Damage is the last damage that a read has met, or nil.
	Damage error
	// WriteFault is why appends are likely to fail for now, or nil: the disk is full, or the last append
	// met a disk error or an open transaction.
	WriteFault error
}

// Stats describes the partition. It fails only if ctx ends. A timestamp that cannot be read is left at -1.
func (p *Partition) Stats(ctx context.Context) (Stats, error) {
	segments := p.segments.All()
	st := Stats{
		Start: p.Start(), End: p.End(), Segments: len(segments), DiskBytes: sizeOf(segments),
		FirstTimestamp: record.NoTimestamp, LastTimestamp: record.NoTimestamp, WriteFault: p.appender.currentFault(),
	}
	_ = p.segments.Walk(ctx, st.Start, st.End, func(first *record.Record) bool {
		st.FirstTimestamp = first.Timestamp
		return false
	})
	for _, seg := range slices.Backward(segments) {
		if st.Start < st.End && seg.Limit().Position > 0 {
			if latest, err := seg.MaxTimestamp(ctx); err == nil {
				st.LastTimestamp = latest
			}
			break
		}
	}
	if err := p.failed.Load(); err != nil {
		st.Failure = *err
	}
	if d := p.dir.LastDamage(); d != nil {
		st.Damage = d
	}
	return st, ctx.Err()
}

// counts holds the running totals that Meters reports.
type counts struct {
	offsets, bytes, syncedBytes   atomic.Int64
	deleted, compacted, quotaCuts atomic.Int64
}

// Meters is a partition's numbers for monitoring.
type Meters struct {
	DiskBytes     int64
	UnsyncedBytes int64
	// Failing means that the last append or sync failed, and Damaged that a read has met damage.
	Failing, Damaged bool

	// The rest count from when the partition was loaded.
	AppendedOffsets, AppendedBytes int64
	DeletedBytes                   int64 // the size of the segments that were deleted
	CompactedBytes                 int64 // how much smaller rewriting has made the segments
	QuotaCuts                      int64 // how often records were deleted to stay within the quota
}

// Meters returns the partition's numbers for monitoring. Unlike Stats, it never waits for the disk.
func (p *Partition) Meters() Meters {
	c := &p.counts
	return Meters{
		DiskBytes:       sizeOf(p.segments.All()),
		UnsyncedBytes:   c.bytes.Load() - c.syncedBytes.Load(),
		Failing:         p.failed.Load() != nil || p.appender.lastFault.Load() != nil,
		Damaged:         p.dir.LastDamage() != nil,
		AppendedOffsets: c.offsets.Load(),
		AppendedBytes:   c.bytes.Load(),
		DeletedBytes:    c.deleted.Load(),
		CompactedBytes:  c.compacted.Load(),
		QuotaCuts:       c.quotaCuts.Load(),
	}
}

// SegmentInfo is what the cleaner needs to know of a segment to decide on retention and compaction.
type SegmentInfo struct {
	// The segment's offsets are in [Base, End).
	Base, End int64
	Bytes     int64
	// AgeMs is the time since the segment's largest timestamp, or since its last record came to this
	// directory if that is later. It leaves out any jumps of the clock.
	AgeMs int64
	// FirstAgeMs is the time since the first record's timestamp. It too leaves out any jumps of the clock.
	FirstAgeMs int64
	// HasExpiredTombstones means that delete.retention.ms is over for some of the segment's tombstones.
	HasExpiredTombstones bool
	// Unstable means that the segment has offsets at or after the start of an open transaction.
	Unstable bool
}

// Segments describes the partition's segments, oldest first. The last is the one that takes appends.
func (p *Partition) Segments(ctx context.Context) ([]SegmentInfo, error) {
	var all []SegmentInfo
	now := p.store.clockWatch.now()
	for _, seg := range p.segments.All() {
		sum, err := seg.Describe(ctx)
		if errors.Is(err, segment.ErrGone) { // The list of segments has just changed.
			return p.Segments(ctx)
		} else if err != nil {
			return nil, err
		}
		end := seg.Limit()
		info := SegmentInfo{
			Base: seg.Base, End: end.Offset, Bytes: end.Position,
			AgeMs: now.since(sum.MaxTime), FirstAgeMs: now.since(sum.FirstTime),
			HasExpiredTombstones: p.isPastHorizon(sum.DeleteHorizon, now),
			Unstable:             end.Offset > p.segments.FirstOpen(),
		}
		// When a replica fetched its records says nothing of their age, so it goes by timestamps alone if it can.
		if !p.store.isReplica || sum.MaxTime < 0 || sum.DamagedAt >= 0 {
			info.AgeMs = min(info.AgeMs, now.since(seg.ModTime().UnixMilli()), now.since(p.arrival.At))
		}
		if sum.FirstTime < 0 {
			info.FirstAgeMs = info.AgeMs
		}
		all = append(all, info)
	}
	return all, nil
}
