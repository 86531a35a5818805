package engine

import (
	"context"
	"slices"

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
	segments := p.segments.all()
	st := Stats{
		Start: p.Start(), End: p.End(), Segments: len(segments),
		FirstTimestamp: record.NoTimestamp, LastTimestamp: record.NoTimestamp, WriteFault: p.appender.currentFault(),
	}
	for _, seg := range segments {
		st.DiskBytes += seg.limit().Position
	}
	if r, err := p.NewReader(Offsets(st.Start, st.End)); err == nil {
		if first, err := r.Next(ctx); err == nil {
			st.FirstTimestamp = first.Timestamp
		}
		r.Close()
	}
	for _, seg := range slices.Backward(segments) {
		if st.Start < st.End && seg.limit().Position > 0 {
			if latest, err := seg.maxTimestamp(ctx); err == nil {
				st.LastTimestamp = latest
			}
			break
		}
	}
	if err := p.failed.Load(); err != nil {
		st.Failure = *err
	}
	if d := p.damaged.Load(); d != nil {
		st.Damage = d
	}
	return st, ctx.Err()
}
