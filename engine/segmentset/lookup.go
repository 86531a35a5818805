package segmentset

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"
	"sync"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// segmentList is a partition's segments at one moment, oldest first. A change makes a new list, which
// also throws away the cached timestamps.
type segmentList struct {
	segments []*segment.Segment

	// These two let a look-up by time do a binary search, and are filled only as far as one has needed.
	// mu guards the fields. A slice is replaced, and never changed.
	mu       sync.Mutex
	maxTimes []int64 // Element i is the largest timestamp in the first i+1 sealed segments.
	minTimes []int64 // Element i is the smallest timestamp in the last i+1 sealed segments.
}

// UntilStable calls look, and calls it again for as long as it fails because the cleaner has freed a segment
// that it was using. look must get the list of segments anew each time.
func UntilStable[T any](look func() (T, error)) (T, error) {
	for {
		if result, err := look(); !errors.Is(err, segment.ErrGone) {
			return result, err
		}
	}
}

// OffsetAt returns the offset of the first record whose timestamp, in epoch milliseconds, is at least the
// given one, or End if there is none.
func (set *Set) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	timestamp = max(timestamp, 0)
	return UntilStable(func() (int64, error) {
		start, end := set.Start(), set.End()
		list := set.list.Load()
		first, err := list.firstReaching(ctx, timestamp)
		if err != nil {
			return 0, err
		}
		// The answer can lie in a later segment, if the matches in the first are deleted or aborted.
		for _, seg := range list.segments[first:] {
			offset, found, err := seg.OffsetAt(ctx, timestamp, start, end)
			if err != nil || found {
				return offset, err
			}
		}
		return end, set.Dir.Readable()
	})
}

// FirstSince is OffsetAt for a Kafka client, which is also told of markers and of hidden records. It returns the
// record's timestamp too, or -1 twice if there is none.
func (set *Set) FirstSince(ctx context.Context, since int64) (offset, timestamp int64, err error) {
	offset, err = UntilStable(func() (int64, error) {
		start, end := set.Start(), set.LogEnd()
		list := set.list.Load()
		first, err := list.firstReaching(ctx, since)
		if err != nil {
			return -1, err
		}
		for _, seg := range list.segments[first:] {
			var found int64
			found, timestamp, err = seg.FirstSince(ctx, since, start, end)
			if err != nil || found >= 0 {
				return found, err
			}
		}
		return -1, set.Dir.Readable()
	})
	return offset, timestamp, err
}

// MaxTimestamp returns a timestamp that no record is later than.
func (set *Set) MaxTimestamp(ctx context.Context) (int64, error) {
	return UntilStable(func() (int64, error) {
		list := set.list.Load()
		sealed, err := list.maxTimesUpTo(ctx, math.MaxInt64)
		if err != nil {
			return 0, err
		}
		latest, err := list.segments[len(list.segments)-1].MaxTimestamp(ctx)
		if len(sealed) > 0 {
			latest = max(latest, sealed[len(sealed)-1])
		}
		return latest, err
	})
}

// firstReaching returns the index of the first segment whose largest timestamp is at least the given one,
// or else that of the active segment.
func (l *segmentList) firstReaching(ctx context.Context, timestamp int64) (int, error) {
	maxTimes, err := l.maxTimesUpTo(ctx, timestamp)
	return sort.Search(len(maxTimes), func(i int) bool { return maxTimes[i] >= timestamp }), err
}

// maxTimesUpTo returns maxTimes, filled until it reaches a timestamp or has all the sealed segments.
func (l *segmentList) maxTimesUpTo(ctx context.Context, timestamp int64) ([]int64, error) {
	l.mu.Lock()
	maxTimes := l.maxTimes
	l.mu.Unlock()
	highest := int64(record.NoTimestamp)
	if len(maxTimes) > 0 {
		highest = maxTimes[len(maxTimes)-1]
	}
	if highest < timestamp && len(maxTimes) < len(l.segments)-1 {
		maxTimes = slices.Clip(maxTimes) // Appending must make a copy, since other look-ups may be doing the same.
		for highest < timestamp && len(maxTimes) < len(l.segments)-1 {
			latest, err := l.segments[len(maxTimes)].MaxTimestamp(ctx)
			if err != nil {
				return nil, err
			}
			highest = max(highest, latest)
			maxTimes = append(maxTimes, highest)
		}
		l.mu.Lock()
		l.maxTimes = maxTimes
		l.mu.Unlock()
	}
	return maxTimes, nil
}

// OffsetAfterEarlier returns an offset, from or a later one, from which on no record is dated before
// timestamp. If the records are in order of date, that is what OffsetAt gives.
func (set *Set) OffsetAfterEarlier(ctx context.Context, timestamp, from int64) (int64, error) {
	return UntilStable(func() (int64, error) {
		earlier := record.Range{From: from, To: set.End(), Period: record.Before(timestamp)}
		list := set.list.Load()
		first := segment.Covering(list.segments, from)
		allLater, err := list.firstOfAllLater(ctx, timestamp, first)
		if err != nil {
			return 0, err
		}
		// It searches backward for the last record that is earlier, starting with the active segment.
		runs, err := list.segments[len(list.segments)-1].RunsOf(ctx, earlier)
		for i := allLater - 1; i >= first && len(runs) == 0 && err == nil; i-- {
			runs, err = list.segments[i].RunsOf(ctx, earlier)
		}
		if len(runs) == 0 {
			return from, err
		}
		return runs[len(runs)-1].To, err
	})
}

// firstOfAllLater returns the index just after the last sealed segment that has a record dated before timestamp.
// It looks only at the segments from first on, and returns first if none has such a record.
func (l *segmentList) firstOfAllLater(ctx context.Context, timestamp int64, first int) (int, error) {
	sealed := l.segments[first : len(l.segments)-1]
	l.mu.Lock()
	minTimes := l.minTimes
	l.mu.Unlock()
	if len(minTimes) < len(sealed) {
		minTimes = slices.Clip(minTimes) // Appending must make a copy, since other look-ups may be doing the same.
		for _, seg := range slices.Backward(sealed[:len(sealed)-len(minTimes)]) {
			c, err := seg.Contents(ctx)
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

// FirstNotOlder is like OffsetAt, but also counts records that have no timestamp. Such a record is taken to be
// as recent as the last write to its segment, so that deleting before the result never removes a recent one.
func (set *Set) FirstNotOlder(ctx context.Context, timestamp int64) (int64, error) {
	offset, err := set.OffsetAt(ctx, timestamp)
	if err != nil {
		return 0, err
	}
	for _, seg := range set.All() {
		if seg.ModTime().UnixMilli() < timestamp {
			continue
		}
		undated, err := seg.RunsOf(ctx, record.Range{From: set.Start(), To: offset, Period: record.Before(0)})
		if errors.Is(err, segment.ErrGone) { // Another segment may have its records now.
			return set.FirstNotOlder(ctx, timestamp)
		} else if err != nil {
			return 0, err
		}
		if len(undated) > 0 {
			return undated[0].From, nil
		}
	}
	return offset, nil
}
