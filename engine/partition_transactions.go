package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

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
	segments := ps.segments.all()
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
	trackTransaction(ps.open, b)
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
func (ps *producers) outcomeOf(s *segment, producer, offset int64) (outcome, error) {
	firstOpen := ps.segments.FirstOpen()
	result, err := s.OutcomeWithin(producer, offset)
	if err == nil && result == undecided {
		result, err = ps.findLaterOutcome(s, producer)
	}
	if err == nil && result == undecided && offset < firstOpen {
		// It has no marker, but a broker's producer state says that it has ended. Kafka shows such records.
		return committed, nil
	}
	return result, err
}

// findLaterOutcome looks in later segments for the end of a transaction that is open at the end of s.
func (ps *producers) findLaterOutcome(s *segment, producer int64) (outcome, error) {
	segments := ps.segments.all()
	for _, later := range segments[covering(segments, s.base):] {
		if later.base < s.limit().Offset {
			continue
		}
		result, err := later.FirstOutcome(producer)
		if err != nil {
			return undecided, err
		}
		if result != undecided {
			s.rememberOutcome(producer, result)
			return result, nil
		}
	}
	return undecided, nil
}

// rememberOutcomes has s note how its transactions end, before it leaves the partition. Its readers
// may outlast the later segments that have the markers.
func (ps *producers) rememberOutcomes(s *segment) {
	for producer, txn := range s.leftOpen() {
		_, _ = ps.outcomeOf(s, producer, txn.First) // The readers meet any error themselves.
	}
}

// AbortTransactions durably ends every open transaction, for when its marker will never come. Its
// records stay hidden, and those after it become visible.
func (p *Partition) AbortTransactions() error {
	err := p.appender.run(need{}, func(set *settings.Settings, now time.Time) error {
		buf, batches := p.producers.abortMarkers(now)
		p.appender.assignOffsets(buf, batches)
		_, err := p.appender.write(buf, batches, set, now)
		return err
	})
	return errors.Join(err, p.Sync())
}
