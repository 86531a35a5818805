package partition

import (
	"context"
	"slices"
	"sync/atomic"

	"topicfs/internal/data/record"
)

// Stats describes a partition at one moment.
type Stats struct {
	Start, End int64
	// FirstTimestamp is that of the first record, and LastTimestamp the largest in
	// the last segment that has records. Each is -1 if there is none.
	FirstTimestamp, LastTimestamp int64
	Segments                      int
	// DiskBytes is the size of the segments' logs.
	DiskBytes int64
	// Failure is why the partition refuses writes, and Damage is the damage that was
	// met last. Either may be nil.
	Failure, Damage error
	// WriteFault is why appends are likely to fail for now, or nil: the disk is full,
	// or the last append met a disk error or an open transaction.
	WriteFault error
}

// Stats describes the partition. It fails only if ctx ends: a fault just leaves
// a timestamp out.
func (p *Partition) Stats(ctx context.Context) (Stats, error) {
	segments := p.segments.All()
	st := Stats{
		Start: p.Start(), End: p.End(), Segments: len(segments),
		FirstTimestamp: record.NoTimestamp, LastTimestamp: record.NoTimestamp, WriteFault: p.appender.currentFault(),
	}
	for _, seg := range segments {
		st.DiskBytes += seg.Limit().Position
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

// counts is what a partition has done since it was loaded.
type counts struct {
	offsets, bytes, syncedBytes   atomic.Int64
	deleted, compacted, quotaCuts atomic.Int64
}

// Meters is what monitoring wants of a partition. Getting it reads no record, and waits for no disk.
type Meters struct {
	DiskBytes     int64
	UnsyncedBytes int64
	// Failing means that the last append or sync failed, and Damaged that a read has met damage.
	Failing, Damaged bool

	// These count from when the partition was loaded.
	AppendedOffsets, AppendedBytes int64
	DeletedBytes                   int64 // in the segments that were deleted
	CompactedBytes                 int64 // that rewriting has saved
	QuotaCuts                      int64
}

// Meters returns the partition's meters.
func (p *Partition) Meters() Meters {
	c := &p.counts
	m := Meters{
		Failing: p.failed.Load() != nil || p.appender.lastFault.Load() != nil, Damaged: p.dir.LastDamage() != nil,
		UnsyncedBytes:   c.bytes.Load() - c.syncedBytes.Load(),
		AppendedOffsets: c.offsets.Load(), AppendedBytes: c.bytes.Load(),
		DeletedBytes: c.deleted.Load(), CompactedBytes: c.compacted.Load(), QuotaCuts: c.quotaCuts.Load(),
	}
	for _, seg := range p.segments.All() {
		m.DiskBytes += seg.Limit().Position
	}
	return m
}
