package segment

import (
	"context"
	"maps"
	"sort"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// transactions is what one segment says of transactions, by producer id. It is derived
// from the log alone, so Kafka's .txnindex is not needed. The segment's mu guards it.
type transactions struct {
	// Open has the transactions that no marker in the segment ends.
	Open map[int64]datadir.OpenTransaction `json:"open"`
	// FirstAborts says whether each producer's first marker in the segment is an abort.
	// That marker may end a transaction that began in an earlier segment.
	FirstAborts map[int64]bool `json:"first_aborts"`
	// Aborted has, for each aborted transaction, its first offset in the segment and its marker's.
	Aborted map[int64][][2]int64 `json:"aborted"`
	// Uncommitted means that the position indexes count aborted and open transactions too.
	Uncommitted bool `json:"uncommitted"`
}

func (t *transactions) clone() *transactions {
	if t == nil {
		return nil
	}
	return &transactions{maps.Clone(t.Open), maps.Clone(t.FirstAborts), maps.Clone(t.Aborted), t.Uncommitted}
}

// TrackTransaction brings a set of open transactions up to date with a transactional batch.
// For a marker it returns the transaction that was ended, if that was open.
func TrackTransaction(open map[int64]datadir.OpenTransaction, b record.Batch) (ended *datadir.OpenTransaction, ends, aborts bool) {
	producer := b.Producer()
	txn, isOpen := open[producer.ID]
	if !b.Control() {
		if !isOpen && b.Count() > 0 {
			open[producer.ID] = datadir.OpenTransaction{First: b.FirstOffset(), Epoch: producer.Epoch}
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
func (s *Segment) indexTransaction(b record.Batch) {
	if s.sum.Transactions == nil {
		s.sum.Transactions = &transactions{map[int64]datadir.OpenTransaction{}, map[int64]bool{}, map[int64][][2]int64{}, s.home.ReadUncommitted}
	}
	t, id := s.sum.Transactions, b.Producer().ID
	ended, ends, aborts := TrackTransaction(t.Open, b)
	if _, seen := t.FirstAborts[id]; ends && !seen {
		t.FirstAborts[id] = aborts
	}
	if ended != nil && aborts {
		t.Aborted[id] = append(t.Aborted[id], [2]int64{ended.First, b.LastOffset()})
	}
}

// withTransactions calls use with mu held, unless the segment has no transactions.
func (s *Segment) withTransactions(ctx context.Context, use func(*transactions)) error {
	if _, err := s.Describe(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sum.Transactions != nil {
		use(s.sum.Transactions)
	}
	return nil
}

type Outcome int

const (
	Undecided Outcome = iota
	Committed
	aborted
)

// RememberOutcome caches how a transaction that the segment leaves open has ended.
func (s *Segment) RememberOutcome(producer int64, result Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcomes == nil {
		s.outcomes = map[int64]Outcome{}
	}
	s.outcomes[producer] = result
}

// LeftOpen returns the transactions that no marker in the segment ends, by producer id.
func (s *Segment) LeftOpen() map[int64]datadir.OpenTransaction {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sum.Transactions == nil {
		return nil
	}
	return maps.Clone(s.sum.Transactions.Open)
}

// OutcomeWithin says how a producer's transaction at an offset has ended, as far as the segment knows.
func (s *Segment) OutcomeWithin(producer, offset int64) (Outcome, error) {
	result := Committed
	err := s.withTransactions(context.Background(), func(t *transactions) {
		ranges := t.Aborted[producer]
		i := sort.Search(len(ranges), func(i int) bool { return ranges[i][1] > offset })
		if open, ok := t.Open[producer]; ok && offset >= open.First {
			result = s.outcomes[producer]
		} else if i < len(ranges) && ranges[i][0] <= offset {
			result = aborted
		}
	})
	return result, err
}

// FirstOutcome returns what a producer's first marker in the segment says. That marker ends any
// transaction that the producer has left open in an earlier segment.
func (s *Segment) FirstOutcome(producer int64) (Outcome, error) {
	result := Undecided
	err := s.withTransactions(context.Background(), func(t *transactions) {
		if aborts, found := t.FirstAborts[producer]; aborts {
			result = aborted
		} else if found {
			result = Committed
		}
	})
	return result, err
}

// UpdateOpen takes the transactions that are open before the segment, and makes them those that are open after it.
func (s *Segment) UpdateOpen(ctx context.Context, open map[int64]datadir.OpenTransaction) error {
	return s.withTransactions(ctx, func(t *transactions) {
		for id := range t.FirstAborts {
			delete(open, id)
		}
		for id, txn := range t.Open {
			if _, isEarlier := open[id]; !isEarlier {
				open[id] = txn
			}
		}
	})
}
