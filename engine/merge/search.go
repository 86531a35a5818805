package merge

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Split finds the place in a merge that has count offsets before it, and returns each share's offset there. The
// shares must have ends.
func Split(ctx context.Context, scope Scope, shares []Share, period record.Period, count int64) ([]int64, error) {
	shares = slices.Clone(shares)
	for i, r := range shares { // No share gives more than count offsets, so the rest need not be sized.
		shares[i].To = r.From + min(r.To-r.From, count)
	}
	m, err := New(ctx, scope, format.Text.Name, shares, period, nil)
	if err == nil {
		err = holdsOf(m.sources).Reopen()
	}
	if err != nil {
		return nil, err
	}
	defer holdsOf(m.sources).Close()
	cut, err := searchOf(m.first.spans, byOffset).cutAt(ctx, count, 0)
	offsets := make([]int64, len(shares))
	for i, r := range shares {
		offsets[i] = r.From
	}
	for i, p := range cut.points {
		offsets[m.first.spans[i].index] = p.Offset
	}
	return offsets, err
}

// SplitFromEnd is Split for the place that has count offsets after it. The shares must be whole partitions. It
// makes no views, whose sizes would take a look at every segment.
func SplitFromEnd(ctx context.Context, shares []Share, count int64) ([]int64, error) {
	search := timeSearch{weigh: byOffset}
	before := -count
	for _, r := range shares {
		search.lanes = append(search.lanes, lane{wholePartition{r.Partition.Set()}, point{Offset: r.From}, point{Offset: r.To}})
		before += r.To - r.From
	}
	cut, err := search.cutAt(ctx, max(before, 0), 0)
	offsets := make([]int64, len(cut.points))
	for i, p := range cut.points {
		offsets[i] = p.Offset
	}
	return offsets, err
}

// timeSearch finds a place in a stretch without merging up to it. Take any time, and in each partition the
// first record dated then or later. The merge gives all that lies before those records before any of them, so
// they make a cut. The search bisects the time until the cut is where it is wanted.
type timeSearch struct {
	lanes []lane
	// weigh measures a point, in bytes or in offsets.
	weigh func(point) int64
	known []cut // The cuts found so far, in order of time. A search starts between the two nearest.
}

// cut is a point in each lane, such that the merge gives everything before them first. Its weight is the
// amount that lies before them.
type cut struct {
	time   int64
	points []point
	weight int64
}

func (s *timeSearch) newCut(time int64, points []point) cut {
	c := cut{time: time, points: points}
	for i, p := range points {
		c.weight += s.weigh(p) - s.weigh(s.lanes[i].from)
	}
	return c
}

func (s *timeSearch) bounds(ctx context.Context) error {
	var from, to []point
	latest := int64(-1)
	for _, l := range s.lanes {
		from, to = append(from, l.from), append(to, l.to)
		timestamp, err := l.latestIn(ctx, l.from.Offset, l.to.Offset)
		if err != nil {
			return err
		}
		latest = max(latest, timestamp)
	}
	s.known = []cut{s.newCut(-1, from), s.newCut(min(latest, record.NoEnd-2)+1, to)}
	return nil
}

// cutAt returns a cut whose weight is at most target, and short of it by no more than slack or one record.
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
		s.known = slices.Insert(s.known, after, middle)
		if len(s.known) > keptCuts { // Drop a cut that is far from this one.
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
	for i, l := range s.lanes {
		from, to := low.points[i], high.points[i]
		if from.Offset == to.Offset {
			continue
		}
		p := &points[i]
		p.Offset, err = l.firstAt(ctx, time, from.Offset, to.Offset)
		if p.Offset == to.Offset {
			*p = to
		} else if err == nil && p.Offset != from.Offset {
			p.Position, err = l.positionOf(ctx, p.Offset)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return cut{}, err
		}
	}
	return s.newCut(time, points), nil
}

// cutInTie cuts between two cuts that are one millisecond apart. The records between them tie, so the merge
// gives them partition by partition.
func (s *timeSearch) cutInTie(ctx context.Context, low, high cut, target, slack int64) (cut, error) {
	points, left := slices.Clone(low.points), target-low.weight
	for i, l := range s.lanes {
		from, to := low.points[i], high.points[i]
		if whole := s.weigh(to) - s.weigh(from); whole <= left {
			points[i] = to
			left -= whole
			continue
		}
		for goal := s.weigh(from) + left; to.Offset-from.Offset > 1 && goal-s.weigh(from) > slack; {
			var err error
			middle := point{Offset: from.Offset + (to.Offset-from.Offset)/2}
			if middle.Position, err = l.positionOf(ctx, middle.Offset); err != nil {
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
