package merge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Split returns the offset in each range that count offsets come before, in the order of a merge.
// A negative count is from the end. The ranges must have ends.
func Split(ctx context.Context, t Topic, ranges []Share, period record.Period, count int64) ([]int64, error) {
	m, err := New(ctx, t, format.Text.Name, ranges, period, nil)
	if err == nil {
		err = holdsOf(m.sources).Reopen()
	}
	if err != nil {
		return nil, err
	}
	defer holdsOf(m.sources).Close()
	search := timeSearch{spans: m.first.spans, weigh: func(p point) int64 { return p.offset }}
	if count < 0 {
		for _, s := range search.spans {
			count += s.to.offset - s.from.offset
		}
	}
	cut, err := search.cutAt(ctx, max(count, 0), 0)
	offsets := make([]int64, len(ranges))
	for i, r := range ranges {
		offsets[i] = r.From
	}
	for i, p := range cut.points {
		offsets[search.spans[i].index] = p.offset
	}
	return offsets, err
}

// timeSearch finds places in a stretch without reading it. A merge gives every record before the first
// one of some time or later in its partition, and only then any such record. So those places make a cut.
type timeSearch struct {
	spans []span
	weigh func(point) int64
	known []cut // in order of time; the next search starts between the two nearest
}

// cut is a point in each span, such that the merge gives all that is before them first.
type cut struct {
	time   int64
	points []point
	weight int64
}

func (s *timeSearch) newCut(time int64, points []point) cut {
	c := cut{time: time, points: points}
	for i, p := range points {
		c.weight += s.weigh(p) - s.weigh(s.spans[i].from)
	}
	return c
}

func (s *timeSearch) bounds(ctx context.Context) error {
	var from, to []point
	latest := int64(-1)
	for _, span := range s.spans {
		if from, to = append(from, span.from), append(to, span.to); span.view == nil {
			return view.ErrSourceGone
		}
		segments := span.view.Hold().Current()
		for _, seg := range segments[segment.Covering(segments, span.from.offset) : segment.Covering(segments, span.to.offset-1)+1] {
			timestamp, err := seg.MaxTimestamp(ctx)
			if err != nil && !errors.Is(err, segment.ErrGone) {
				return err
			}
			latest = max(latest, timestamp)
		}
	}
	s.known = []cut{s.newCut(-1, from), s.newCut(min(latest, record.NoEnd-2)+1, to)}
	return nil
}

// cutAt returns a cut whose weight is at most target. It is less by at most slack, or by part of a record.
func (s *timeSearch) cutAt(ctx context.Context, target, slack int64) (cut, error) {
	if s.known == nil {
		if err := s.bounds(ctx); err != nil {
			return cut{}, err
		}
	}
	const keptCuts = 64
	for {
		after := sort.Search(len(s.known), func(i int) bool { return s.known[i].weight > target })
		low := s.known[after-1]
		if after == len(s.known) || target-low.weight <= slack {
			return low, nil
		}
		high := s.known[after]
		if high.time-low.time == 1 {
			return s.cutInTie(ctx, low, high, target, slack)
		}
		middle, err := s.cutBetween(ctx, low, high)
		if err != nil {
			return cut{}, err
		}
		if s.known = slices.Insert(s.known, after, middle); len(s.known) > keptCuts { // drop one that is far away
			far := 1
			if after < keptCuts/2 {
				far = len(s.known) - 2
			}
			s.known = slices.Delete(s.known, far, far+1)
		}
	}
}

func (s *timeSearch) cutBetween(ctx context.Context, low, high cut) (_ cut, err error) {
	time, points := low.time+(high.time-low.time)/2, slices.Clone(low.points)
	for i, span := range s.spans {
		from, to := low.points[i], high.points[i]
		if from.offset == to.offset {
			continue
		}
		p := &points[i]
		if p.offset, err = span.view.FirstAt(ctx, time, from.offset, to.offset); p.offset == to.offset {
			*p = to
		} else if err == nil && p.offset != from.offset {
			p.position, err = span.view.PositionOf(ctx, p.offset)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return cut{}, err
		}
	}
	return s.newCut(time, points), nil
}

// cutInTie cuts between two times that follow each other. There the partitions go one after another.
func (s *timeSearch) cutInTie(ctx context.Context, low, high cut, target, slack int64) (cut, error) {
	points, left := slices.Clone(low.points), target-low.weight
	for i, span := range s.spans {
		from, to := low.points[i], high.points[i]
		if whole := s.weigh(to) - s.weigh(from); whole <= left {
			points[i], left = to, left-whole
			continue
		}
		for goal := s.weigh(from) + left; to.offset-from.offset > 1 && goal-s.weigh(from) > slack; {
			var err error
			middle := point{offset: from.offset + (to.offset-from.offset)/2}
			if middle.position, err = span.view.PositionOf(ctx, middle.offset); err != nil {
				return cut{}, err
			}
			if s.weigh(middle) <= goal {
				from = middle
			} else {
				to = middle
			}
		}
		points[i] = from
		break
	}
	return s.newCut(low.time, points), nil
}
