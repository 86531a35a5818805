package partition

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
)

// Bounds is a partition's offsets as Kafka's protocol has them.
type Bounds struct {
	// Stable is the last stable offset: where the oldest open transaction starts, or else End.
	Start, Stable, End int64
}

// Bounds returns the partition's offsets for a Kafka client. Its End is LogEnd, even past an open transaction.
func (p *Partition) Bounds() Bounds {
	start, end := p.Start(), p.LogEnd()
	return Bounds{Start: start, Stable: max(start, min(end, p.segments.FirstOpen())), End: end}
}

// until returns the offset at which a fetch stops.
func (b Bounds) until(want segment.Want) int64 {
	if want.Committed {
		return b.Stable
	}
	return b.End
}

// FetchResult is one partition's answer to a Kafka client's fetch request.
type FetchResult struct {
	Bounds
	segment.Fetched
}

// CheckAhead checks the batches that follow the result, and returns what to give the next Fetch as Want.Ahead.
func (r FetchResult) CheckAhead(want segment.Want) *segment.Ahead {
	return r.Fetched.CheckAhead(r.until(want), want)
}

// Fetch finds the stored batches from an offset on, for a Kafka client. They all come from one segment.
func (p *Partition) Fetch(ctx context.Context, want segment.Want) (FetchResult, error) {
	for from := want.Offset; ; {
		answer := FetchResult{Bounds: p.Bounds()}
		until := answer.until(want)
		if want.Offset < answer.Start || want.Offset > answer.End {
			return answer, segmentset.OutOfRange(answer.Start, answer.End, "offset %d is outside the partition", want.Offset)
		}
		if from >= until || want.Bytes <= 0 && !want.AtLeastOne {
			answer.More = from < until
			return answer, p.dir.Readable()
		}
		segments := p.segments.All()
		i := segment.Covering(segments, from)
		isLast := i+1 == len(segments)
		found, err := segments[i].Fetch(ctx, from, until, want)
		switch {
		case err == nil && found.Size > 0:
			if err := p.catchUpWith(found.Epoch); err != nil {
				p.dir.Report(err) // The records can be read all the same.
			}
			found.More = found.More || !isLast && segments[i+1].Base < until
			answer.Fetched = found
			return answer, nil
		case errors.Is(err, segment.ErrGone) && ctx.Err() == nil:
			continue // The cleaner has just removed the segment, so look in the new list.
		case err != nil || found.More || isLast:
			answer.More = found.More
			return answer, p.segments.ReadError(err, from)
		default: // Compaction has removed the rest of this segment's records.
			from = segments[i+1].Base
		}
	}
}

// FirstSince returns the first record or marker that is dated since or later, even a hidden one, or -1 twice if there is none.
func (p *Partition) FirstSince(ctx context.Context, since int64) (offset, timestamp int64, err error) {
	return p.segments.FirstSince(ctx, since)
}

// Newest returns the first record that has the largest timestamp, or -1 twice if no record has a date.
func (p *Partition) Newest(ctx context.Context) (offset, timestamp int64, err error) {
	for {
		offset, timestamp, err = newestIn(ctx, p.segments.All(), p.Start())
		if !errors.Is(err, segment.ErrGone) || ctx.Err() != nil { // Otherwise the cleaner has just removed a segment.
			return offset, timestamp, err
		}
	}
}

// newestIn reads the segments in the order of their largest timestamps. The first usually has the answer, but its
// timestamp can be that of a record which has been deleted or compacted away.
func newestIn(ctx context.Context, segments []*segment.Segment, start int64) (offset, timestamp int64, _ error) {
	largest := map[*segment.Segment]int64{}
	for _, seg := range segments {
		facts, err := seg.Describe(ctx)
		if err != nil {
			return -1, -1, err
		}
		largest[seg] = facts.MaxTime
	}
	offset, timestamp = -1, record.NoTimestamp
	isBetter := func(at, date int64) bool { return date > timestamp || date == timestamp && at < offset }
	newestFirst := func(a, b *segment.Segment) int { return cmp.Compare(largest[b], largest[a]) }
	for _, seg := range slices.SortedStableFunc(slices.Values(segments), newestFirst) {
		if !isBetter(seg.Base, largest[seg]) {
			break
		}
		at, date, err := seg.Newest(ctx, start)
		if err != nil {
			return -1, -1, err
		}
		if isBetter(at, date) {
			offset, timestamp = at, date
		}
	}
	return offset, timestamp, nil
}
