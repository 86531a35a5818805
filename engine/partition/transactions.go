package partition

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// load works out which transactions are open. It starts from a broker's latest producer state if there
// is one, so that earlier segments need not be read.
func (ps *producers) load(ctx context.Context) error {
	ps.open = map[int64]datadir.OpenTransaction{}
	defer ps.publishFirstOpen()
	if !ps.hasTransactions.Load() {
		return nil
	}
	segments := ps.segments.All()
	for i, seg := range slices.Backward(segments) {
		if open, found := seg.ProducerState(); found {
			ps.open, segments = open, segments[i:]
			break
		}
	}
	for _, seg := range segments {
		if err := seg.UpdateOpen(ctx, ps.open); err != nil {
			return err
		}
	}
	return nil
}

// noteAppended takes in a transactional batch, before readers can see it.
func (ps *producers) noteAppended(b record.Batch) {
	segment.TrackTransaction(ps.open, b)
	ps.publishFirstOpen()
}

func (ps *producers) forgetOpen() {
	clear(ps.open)
	ps.publishFirstOpen()
}

func (ps *producers) publishFirstOpen() {
	first := int64(record.NoEnd)
	for _, txn := range ps.open {
		first = min(first, txn.First)
	}
	ps.segments.SetFirstOpen(first)
}

// abortMarkers returns a marker for each open transaction.
func (ps *producers) abortMarkers(now time.Time) (buf []byte, batches []record.Built) {
	for _, id := range slices.Sorted(maps.Keys(ps.open)) {
		marker := record.AbortMarker(record.Producer{ID: id, Epoch: ps.open[id].Epoch}, now.UnixMilli())
		built := record.Built{Size: len(marker), Span: 1}
		built.Dates.Add(now.UnixMilli())
		buf, batches = append(buf, marker...), append(batches, built)
	}
	return buf, batches
}

// outcomeOf says how the transaction of a producer's batch, at an offset in s, has ended. It needs no lock.
func (ps *producers) outcomeOf(s *segment.Segment, producer, offset int64) (segment.Outcome, error) {
	firstOpen := ps.segments.FirstOpen()
	result, err := s.OutcomeWithin(producer, offset)
	if err == nil && result == segment.Undecided {
		result, err = ps.findLaterOutcome(s, producer)
	}
	if err == nil && result == segment.Undecided && offset < firstOpen {
		// It has no marker, but a broker's producer state says that it has ended. Kafka shows such records.
		return segment.Committed, nil
	}
	return result, err
}

// findLaterOutcome looks in later segments for the end of a transaction that is open at the end of s.
func (ps *producers) findLaterOutcome(s *segment.Segment, producer int64) (segment.Outcome, error) {
	segments := ps.segments.All()
	for _, later := range segments[segment.Covering(segments, s.Base):] {
		if later.Base < s.Limit().Offset {
			continue
		}
		result, err := later.FirstOutcome(producer)
		if err != nil {
			return segment.Undecided, err
		}
		if result != segment.Undecided {
			s.RememberOutcome(producer, result)
			return result, nil
		}
	}
	return segment.Undecided, nil
}

// rememberOutcomes has s note how its transactions end, before it leaves the partition. Its readers
// may outlast the later segments that have the markers.
func (ps *producers) rememberOutcomes(s *segment.Segment) {
	for producer, txn := range s.LeftOpen() {
		_, _ = ps.outcomeOf(s, producer, txn.First) // The readers meet any error themselves.
	}
}

// AbortTransactions durably ends every open transaction, for when its marker will never come. Its
// records stay hidden, and those after it become visible.
func (p *Partition) AbortTransactions() error {
	err := p.appender.run(Need{}, func(set *settings.Settings, now time.Time) error {
		buf, batches := p.producers.abortMarkers(now)
		p.appender.assignOffsets(buf, batches)
		_, err := p.appender.write(buf, batches, set, now)
		return err
	})
	return errors.Join(err, p.Sync())
}
