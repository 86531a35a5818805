package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"topicfs/internal/data/record"
)

// OffsetAt returns the offset of the first retained record whose timestamp, in
// epoch milliseconds, is at least the given one, or End if there is none.
func (set *segmentSet) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	return untilStable(func() (int64, error) { return set.offsetAt(ctx, max(timestamp, 0)) })
}

// untilStable calls look again for as long as the cleaner frees a segment under it.
func untilStable[T any](look func() (T, error)) (T, error) {
	for {
		if result, err := look(); !errors.Is(err, errSegmentGone) {
			return result, err
		}
	}
}

// OffsetAfterEarlier returns an offset, from or a later one, from which on no record is dated before
// timestamp. In a log that is in order of date, that is what OffsetAt gives.
func (set *segmentSet) OffsetAfterEarlier(ctx context.Context, timestamp, from int64) (int64, error) {
	return untilStable(func() (int64, error) { return set.offsetAfterEarlier(ctx, timestamp, from) })
}

func (set *segmentSet) offsetAfterEarlier(ctx context.Context, timestamp, from int64) (int64, error) {
	earlier := record.Range{From: from, To: set.End(), Period: record.Before(timestamp)}
	list := set.list.Load()
	first, active := covering(list.segments, from), list.segments[len(list.segments)-1]
	allLater, err := list.firstOfAllLater(ctx, timestamp, first)
	if err != nil {
		return 0, err
	}
	runs, err := active.runsOf(ctx, earlier)
	for i := allLater - 1; i >= first && len(runs) == 0 && err == nil; i-- {
		runs, err = list.segments[i].runsOf(ctx, earlier)
	}
	if len(runs) == 0 {
		return from, err
	}
	return runs[len(runs)-1].to, err
}

// firstOfAllLater returns the index, first or a later one, from which on no sealed segment has a record
// dated before timestamp.
func (l *segmentList) firstOfAllLater(ctx context.Context, timestamp int64, first int) (int, error) {
	sealed := l.segments[first : len(l.segments)-1]
	l.mu.Lock()
	minTimes := l.minTimes
	l.mu.Unlock()
	if len(minTimes) < len(sealed) {
		minTimes = slices.Clip(minTimes)
		for _, seg := range slices.Backward(sealed[:len(sealed)-len(minTimes)]) {
			c, err := seg.contents(ctx)
			if err != nil {
				return 0, err
			}
			earliest := int64(math.MaxInt64)
			if len(minTimes) > 0 {
				earliest = minTimes[len(minTimes)-1]
			}
			if c.Dates.Any {
				earliest = min(earliest, c.Dates.Earliest)
			}
			minTimes = append(minTimes, earliest)
		}
		l.mu.Lock()
		l.minTimes = minTimes
		l.mu.Unlock()
	}
	later := sort.Search(len(sealed), func(i int) bool { return minTimes[i] < timestamp })
	return first + len(sealed) - later, nil
}

// FirstNotOlder returns the offset of the first record that may be as recent as timestamp, or End. A record
// with no timestamp counts as written when its segment last was.
func (set *segmentSet) FirstNotOlder(ctx context.Context, timestamp int64) (int64, error) {
	offset, err := set.OffsetAt(ctx, timestamp)
	if err != nil {
		return 0, err
	}
	for _, seg := range set.all() {
		if seg.modTime().UnixMilli() < timestamp {
			continue
		}
		undated, err := seg.runsOf(ctx, record.Range{From: set.Start(), To: offset, Period: record.Before(0)})
		if err != nil && !errors.Is(err, errSegmentGone) {
			return 0, err
		} else if len(undated) > 0 {
			return undated[0].from, nil
		}
	}
	return offset, nil
}

func (set *segmentSet) offsetAt(ctx context.Context, timestamp int64) (int64, error) {
	start, end, list := set.Start(), set.End(), set.list.Load()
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
	return end, set.readable()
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
