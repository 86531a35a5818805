package engine

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sort"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// outcomeOf says how the transaction of a producer's batch, at an offset in s, has ended.
func (set *segmentSet) outcomeOf(s *segment, producer, offset int64) (outcome, error) {
	result, firstOpen := committed, set.bounds.firstOpen.Load()
	err := s.withTransactions(context.Background(), func(t *transactions) {
		ranges := t.Aborted[producer]
		i := sort.Search(len(ranges), func(i int) bool { return ranges[i][1] > offset })
		if open, ok := t.Open[producer]; ok && offset >= open.First {
			result = s.outcomes[producer]
		} else if i < len(ranges) && ranges[i][0] <= offset {
			result = aborted
		}
	})
	if err != nil || result != undecided {
		return result, err
	}
	if result, err = set.findOutcome(s, producer); err == nil && result == undecided && offset < firstOpen {
		// It has no marker, yet it is not open: a broker's producer state says that it has
		// ended. Kafka shows such records.
		return committed, nil
	}
	return result, err
}

// findOutcome looks in later segments for the end of a transaction that is open
// at the end of s.
func (set *segmentSet) findOutcome(s *segment, producer int64) (outcome, error) {
	result, segments := undecided, set.all()
	for _, later := range segments[covering(segments, s.base):] {
		if later.base < s.limit().Offset {
			continue
		}
		err := later.withTransactions(context.Background(), func(t *transactions) {
			if aborts, ok := t.FirstAborts[producer]; aborts {
				result = aborted
			} else if ok {
				result = committed
			}
		})
		if err != nil {
			return result, err
		}
		if result != undecided {
			s.rememberOutcome(producer, result)
			break
		}
	}
	return result, nil
}

// rememberOutcomes has s note how its transactions end, before it leaves the set. Its readers
// may outlast the later segments that have the markers. They will meet any error themselves.
func (set *segmentSet) rememberOutcomes(s *segment) {
	for producer, txn := range s.leftOpen() {
		_, _ = set.outcomeOf(s, producer, txn.First)
	}
}

// findOpenTransactions works out which transactions are open, while the partition
// loads. It starts from a broker's latest producer state if there is one, so that
// earlier segments need not be read.
func (a *appender) findOpenTransactions(ctx context.Context) error {
	a.open = map[int64]datadir.OpenTransaction{}
	defer a.publishFirstOpen()
	if !a.sparse.Load() { // a partition becomes sparse before it takes its first transaction
		return nil
	}
	segments := a.segments.all()
	for i, seg := range slices.Backward(segments) {
		if open, ok := datadir.ReadProducerState(a.fs, seg.path(datadir.ProducerStateSuffix)); ok {
			a.open, segments = open, segments[i:]
			break
		}
	}
	for _, seg := range segments {
		err := seg.withTransactions(ctx, func(t *transactions) {
			for id := range t.FirstAborts {
				delete(a.open, id)
			}
			for id, txn := range t.Open {
				if _, earlier := a.open[id]; !earlier {
					a.open[id] = txn
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *appender) publishFirstOpen() {
	first := int64(math.MaxInt64)
	for _, txn := range a.open {
		first = min(first, txn.First)
	}
	a.bounds.firstOpen.Store(first)
}

// checkVisible refuses an append that an open transaction would hide from every
// reader.
func (a *appender) checkVisible() error {
	if end := a.bounds.end(); end < a.bounds.logEnd.Load() {
		err := fault.Of(ErrOpenTransaction, "a transaction is open from offset %d and would hide the record", end)
		a.noteWrite(0, err)
		return err
	}
	return nil
}

// AbortTransactions durably ends every open transaction, for when its marker will
// never come. Its records stay hidden, and those after it become visible.
func (p *Partition) AbortTransactions() error {
	a := p.appender
	err := a.run(need{}, func(set *settings.Settings, now time.Time) error {
		var buf []byte
		var batches []record.Built
		for _, id := range slices.Sorted(maps.Keys(a.open)) {
			marker := record.AbortMarker(record.Producer{ID: id, Epoch: a.open[id].Epoch}, now.UnixMilli())
			built := record.Built{Size: len(marker), Span: 1}
			built.Dates.Add(now.UnixMilli())
			buf, batches = append(buf, marker...), append(batches, built)
		}
		a.assignOffsets(buf, batches)
		_, err := a.write(buf, batches, set, now)
		return err
	})
	return errors.Join(err, p.Sync())
}
