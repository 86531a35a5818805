package merge

import (
	"context"
	"errors"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// lane is one partition's part in a timeSearch.
type lane struct {
	searchable
	from, to point
}

// searchable is what a timeSearch asks of a partition's records with offsets in [from, to).
type searchable interface {
	// latestIn returns a time that no record is later than.
	latestIn(ctx context.Context, from, to int64) (int64, error)
	// firstAt returns the first offset that is dated time or later, or else to.
	firstAt(ctx context.Context, time, from, to int64) (int64, error)
	positionOf(ctx context.Context, offset int64) (int64, error)
}

func byOffset(p point) int64   { return p.Offset }
func byPosition(p point) int64 { return p.Position }

func searchOf(spans []span, weigh func(point) int64) *timeSearch {
	search := &timeSearch{weigh: weigh}
	for _, s := range spans {
		search.lanes = append(search.lanes, lane{s.source, s.from, s.to})
	}
	return search
}

// latestIn is the first thing that a search asks, so it alone checks that the source has a view.
func (s *source) latestIn(ctx context.Context, from, to int64) (int64, error) {
	if s.view == nil {
		return 0, view.ErrSourceGone
	}
	latest := int64(record.NoTimestamp)
	segments := s.view.Hold().Current()
	for _, seg := range segments[segment.Covering(segments, from) : segment.Covering(segments, to-1)+1] {
		timestamp, err := seg.MaxTimestamp(ctx)
		if err != nil && !errors.Is(err, segment.ErrGone) {
			return 0, err
		}
		latest = max(latest, timestamp)
	}
	return latest, nil
}

func (s *source) firstAt(ctx context.Context, time, from, to int64) (int64, error) {
	return s.view.FirstAt(ctx, time, from, to)
}

func (s *source) positionOf(ctx context.Context, offset int64) (int64, error) {
	return s.view.PositionOf(ctx, offset)
}

// wholePartition is searchable by offset alone. A search only ever passes it a from before which all records are
// earlier than time, so the partition's own look-up gives the answer.
type wholePartition struct{ set *segmentset.Set }

func (p wholePartition) latestIn(ctx context.Context, _, _ int64) (int64, error) {
	return p.set.MaxTimestamp(ctx)
}

func (p wholePartition) firstAt(ctx context.Context, time, from, to int64) (int64, error) {
	offset, err := p.set.OffsetAt(ctx, time)
	return min(max(offset, from), to), err
}

func (wholePartition) positionOf(context.Context, int64) (int64, error) { return 0, nil }
