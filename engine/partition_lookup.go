package engine

import (
	"context"
	"errors"
	"sort"

	"topicfs/internal/record"
)

// OffsetAt returns the offset of the first retained record whose timestamp, in
// epoch milliseconds, is at least the given one, or End if there is none.
func (p *Partition) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	for {
		if offset, err := p.offsetAt(ctx, max(timestamp, 0)); !errors.Is(err, errSegmentGone) {
			return offset, err
		}
	}
}

func (p *Partition) offsetAt(ctx context.Context, timestamp int64) (int64, error) {
	start, end, list := p.Start(), p.End(), p.segments.list.Load()
	first, err := list.firstReaching(ctx, timestamp)
	if err != nil {
		return 0, err
	}
	// The first segment can disappoint, if its latest records are deleted or hidden.
	for _, seg := range list.segments[first:] {
		offset, found, err := seg.offsetAt(ctx, timestamp, start, end)
		if err != nil || found {
			return offset, err
		}
	}
	return end, p.readable()
}

// firstReaching returns the first segment whose largest timestamp is at least
// the given one, or else the active one.
func (l *segmentList) firstReaching(ctx context.Context, timestamp int64) (int, error) {
	l.mu.Lock()
	ceilings := l.ceilings
	l.mu.Unlock()
	highest := int64(record.NoTimestamp)
	if len(ceilings) > 0 {
		highest = ceilings[len(ceilings)-1]
	}
	if highest < timestamp && len(ceilings) < len(l.segments)-1 {
		ceilings = append([]int64(nil), ceilings...)
		for highest < timestamp && len(ceilings) < len(l.segments)-1 {
			latest, err := l.segments[len(ceilings)].maxTimestamp(ctx)
			if err != nil {
				return 0, err
			}
			highest = max(highest, latest)
			ceilings = append(ceilings, highest)
		}
		l.mu.Lock()
		l.ceilings = ceilings
		l.mu.Unlock()
	}
	return sort.Search(len(ceilings), func(i int) bool { return ceilings[i] >= timestamp }), nil
}
