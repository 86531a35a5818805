package engine

import (
	"cmp"
	"context"
	"errors"
	"sort"

	"topicfs/internal/record"
)

// OffsetAt returns the offset of the first retained record whose timestamp, in
// epoch milliseconds, is at least the given one, or End if there is none.
func (p *Partition) OffsetAt(ctx context.Context, timestamp int64) (int64, error) {
	for {
		if offset, err := p.offsetAt(ctx, max(timestamp, 0)); !errors.Is(err, errRemoved) {
			return offset, err
		}
	}
}

func (p *Partition) offsetAt(ctx context.Context, timestamp int64) (int64, error) {
	start, end, list := p.Start(), p.End(), p.list.Load()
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

func (s *segment) maxTimestamp(ctx context.Context) (int64, error) {
	s.mu.Lock()
	unknown := s.sum.End.Position == 0 && s.end.Position > passStepBytes
	s.mu.Unlock()
	if unknown {
		if latest, ok := s.peekMaxTimestamp(); ok {
			return latest, nil
		}
	}
	sum, err := s.describe(ctx)
	return sum.MaxTime, err
}

// offsetAt looks among the offsets in [from, until). If damage could hide the
// answer, it answers with the damage, so that a reader learns of it.
func (s *segment) offsetAt(ctx context.Context, timestamp, from, until int64) (offset int64, found bool, err error) {
	if latest, err := s.maxTimestamp(ctx); err != nil || latest < timestamp || s.limit().Offset <= from {
		return 0, false, err
	}
	if err := s.prepare(ctx); err != nil {
		return 0, false, err
	}
	s.mu.Lock()
	times, reached := s.times, s.sum.MaxTimeOffset
	s.mu.Unlock()
	split, err := s.search(times, 0, timestamp)
	if err != nil {
		return 0, false, err
	}
	if split.HasFrom {
		reached = s.base + split.From[1]
	}
	// The time index gets its entries when the offset index does. So up to the
	// last offset entry before reached, every timestamp is too small.
	var w walker
	defer w.release()
	if err := w.startNear(ctx, s, max(reached, from)); err != nil {
		return 0, false, err
	}
	if w.fromIndex {
		from = max(from, w.at.Offset+1)
	}
	for pass := s.p.newPass("searching", s); err == nil; {
		var b record.Batch
		if b, err = w.nextBatch(from, until); err != nil {
			break
		}
		if b.MaxTimestamp() >= timestamp {
			for err = w.decode(b); w.decoder.Next(&w.record); {
				if w.record.Timestamp >= timestamp && w.record.Offset >= from {
					return w.record.Offset, true, nil
				}
			}
		}
		err = cmp.Or(err, w.undecodable(), pass.step(ctx, w.at.Position))
	}
	if d, ok := errors.AsType[*damage](err); ok {
		return max(d.from.Offset, from), true, nil
	} else if isEnd(err) {
		err = nil
	}
	return 0, false, err
}
