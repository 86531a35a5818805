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
	// The answer can lie in a later segment, if the matches in the first are deleted or hidden.
	for _, seg := range list.segments[first:] {
		offset, found, err := seg.offsetAt(ctx, timestamp, start, end)
		if err != nil || found {
			return offset, err
		}
	}
	return end, p.readable()
}

// firstReaching returns the index of the first segment whose largest timestamp is at
// least the given one, or else that of the active segment.
func (l *segmentList) firstReaching(ctx context.Context, timestamp int64) (int, error) {
	l.mu.Lock()
	maxTimes := l.maxTimes
	l.mu.Unlock()
	highest := int64(record.NoTimestamp)
	if len(maxTimes) > 0 {
		highest = maxTimes[len(maxTimes)-1]
	}
	if highest < timestamp && len(maxTimes) < len(l.segments)-1 {
		maxTimes = append([]int64(nil), maxTimes...)
		for highest < timestamp && len(maxTimes) < len(l.segments)-1 {
			latest, err := l.segments[len(maxTimes)].maxTimestamp(ctx)
			if err != nil {
				return 0, err
			}
			highest = max(highest, latest)
			maxTimes = append(maxTimes, highest)
		}
		l.mu.Lock()
		l.maxTimes = maxTimes
		l.mu.Unlock()
	}
	return sort.Search(len(maxTimes), func(i int) bool { return maxTimes[i] >= timestamp }), nil
}
