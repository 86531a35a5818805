package engine

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sort"
	"syscall"
	"time"

	"topicfs/internal/fault"
	"topicfs/internal/record"
	"topicfs/internal/settings"
)

// transactions is what one segment says of transactions, by producer id. It is
// derived from the log alone, so Kafka's .txnindex need not be there, or be right.
type transactions struct {
	// Open has those that no marker in the segment ends.
	Open map[int64]openTransaction `json:"open"`
	// FirstAborts says how each producer's first marker ends its transaction,
	// which may have begun in an earlier segment.
	FirstAborts map[int64]bool `json:"first_aborts"`
	// Aborted has the first offset in the segment, and the marker's, of each abort.
	Aborted map[int64][][2]int64 `json:"aborted"`
	// Uncommitted says that the segment was measured with nothing hidden.
	Uncommitted bool `json:"uncommitted"`
}

type openTransaction struct {
	First int64 `json:"first"`
	Epoch int16 `json:"epoch"`
}

func (t *transactions) clone() *transactions {
	if t == nil {
		return nil
	}
	return &transactions{maps.Clone(t.Open), maps.Clone(t.FirstAborts), maps.Clone(t.Aborted), t.Uncommitted}
}

// track brings a set of open transactions up to date with a transactional batch.
// For a marker it returns the transaction that was ended, if that was open.
func track(open map[int64]openTransaction, b record.Batch) (ended *openTransaction, ends, aborts bool) {
	producer := b.Producer()
	txn, isOpen := open[producer.ID]
	if !b.Control() {
		if !isOpen && b.Count() > 0 {
			open[producer.ID] = openTransaction{b.FirstOffset(), producer.Epoch}
		}
		return nil, false, false
	}
	if ends, aborts = b.Marker(); ends && isOpen {
		delete(open, producer.ID)
		ended = &txn
	}
	return ended, ends, aborts
}

// indexTransaction takes in a transactional batch. The caller holds mu.
func (s *segment) indexTransaction(b record.Batch) {
	if s.sum.Transactions == nil {
		s.sum.Transactions = &transactions{map[int64]openTransaction{}, map[int64]bool{}, map[int64][][2]int64{}, s.p.store.readUncommitted}
	}
	t, id := s.sum.Transactions, b.Producer().ID
	ended, ends, aborts := track(t.Open, b)
	if _, seen := t.FirstAborts[id]; ends && !seen {
		t.FirstAborts[id] = aborts
	}
	if ended != nil && aborts {
		t.Aborted[id] = append(t.Aborted[id], [2]int64{ended.First, b.LastOffset()})
	}
}

// withTransactions calls use, under mu, if the segment has any.
func (s *segment) withTransactions(ctx context.Context, use func(*transactions)) error {
	if _, err := s.describe(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sum.Transactions != nil {
		use(s.sum.Transactions)
	}
	return nil
}

// outcome is the fate of a transaction.
type outcome int

const (
	undecided outcome = iota
	committed
	aborted
)

// outcomeAt returns the fate of a producer's batch at offset in the segment.
func (s *segment) outcomeAt(producer, offset int64) (outcome, error) {
	result, firstOpen := committed, s.p.firstOpen.Load()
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
	if result, err = s.findOutcome(producer); err == nil && result == undecided && offset < firstOpen {
		// It has no marker, yet the broker's snapshot has it closed. Kafka shows it.
		return committed, nil
	}
	return result, err
}

// findOutcome looks in later segments for the end of a transaction that is open
// at the end of this one.
func (s *segment) findOutcome(producer int64) (outcome, error) {
	result, segments := undecided, s.p.segments()
	for _, later := range segments[holding(segments, s.base):] {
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
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.outcomes == nil {
				s.outcomes = map[int64]outcome{}
			}
			s.outcomes[producer] = result
			break
		}
	}
	return result, nil
}

// findOpenTransactions starts from the broker's latest snapshot, if there is
// one, so that earlier segments need not be read.
func (p *Partition) findOpenTransactions(ctx context.Context) error {
	p.open = map[int64]openTransaction{}
	defer p.publishFirstOpen()
	if !p.sparse.Load() { // a partition is made sparse before it takes any
		return nil
	}
	segments := p.segments()
	for i, seg := range slices.Backward(segments) {
		if open, ok := readProducerSnapshot(p.fs, seg.path(snapshotSuffix)); ok {
			p.open, segments = open, segments[i:]
			break
		}
	}
	for _, seg := range segments {
		err := seg.withTransactions(ctx, func(t *transactions) {
			for id := range t.FirstAborts {
				delete(p.open, id)
			}
			for id, txn := range t.Open {
				if _, earlier := p.open[id]; !earlier {
					p.open[id] = txn
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Partition) publishFirstOpen() {
	first := int64(math.MaxInt64)
	for _, txn := range p.open {
		first = min(first, txn.First)
	}
	p.firstOpen.Store(first)
}

// checkVisible refuses an append that an open transaction would hide from every
// reader. The caller holds appending.
func (p *Partition) checkVisible() error {
	if end := p.End(); end < p.logEnd.Load() {
		err := fault.New(syscall.EBUSY, "a transaction is open from offset %d and would hide the record; copy the rest of it to log.replica, or give it up with `echo abort-transactions > ctl`", end)
		p.noteWrite(0, err)
		return err
	}
	return nil
}

// AbortTransactions durably ends every open transaction, for when its marker will
// never come. Its records stay hidden, and those after it become visible.
func (p *Partition) AbortTransactions() error {
	err := p.appendWith(func(set *settings.Settings, now time.Time) error {
		var buf []byte
		var batches []record.Built
		for _, id := range slices.Sorted(maps.Keys(p.open)) {
			marker := record.AbortMarker(record.Producer{ID: id, Epoch: p.open[id].Epoch}, now.UnixMilli())
			buf, batches = append(buf, marker...), append(batches, record.Built{Size: len(marker), Span: 1})
		}
		p.assignOffsets(buf, batches)
		_, err := p.write(buf, batches, set, now)
		return err
	})
	return errors.Join(err, p.Sync())
}
