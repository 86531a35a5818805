package segment

import (
	"context"
	"maps"
	"sort"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

const (
	// RecentBatches is how many of an idempotent producer's batches are remembered, which is as many as Kafka lets it have in flight.
	RecentBatches = 5
	// MaxProducers is how many producers a segment remembers. Beyond that, it forgets the one that has been silent for longest.
	MaxProducers = 1000
)

// ProducedBatch is what it takes to recognize a batch if an idempotent producer sends it again.
type ProducedBatch struct {
	Epoch    int16 `json:"e"`
	Sequence int32 `json:"s"`
	Count    int32 `json:"n"`
	Offset   int64 `json:"o"`
	// Time is the batch's largest timestamp. FirstTime is its first record's, or 0 if Repeats is not to compare that.
	Time      int64 `json:"t,omitempty"`
	FirstTime int64 `json:"f,omitempty"`
}

// DescribeProduced returns what is remembered of an idempotent producer's batch.
func DescribeProduced(b record.Batch) ProducedBatch {
	described := ProducedBatch{
		Epoch: b.Producer().Epoch, Sequence: b.Sequence(), Count: int32(b.LastOffset()-b.FirstOffset()) + 1, Offset: b.FirstOffset(), Time: b.MaxTimestamp(),
	}
	isAsSent := b.Count() == described.Count && b.DeleteHorizon() < 0 // Compaction can change the base timestamp.
	if !b.HasOwnProducer() && isAsSent {
		described.FirstTime = b.BaseTimestamp()
	}
	return described
}

// Repeats reports whether b is a retry of a stored batch of the same producer. A broker's producer id stays on
// batches that are copied from another partition, so there the first record's date must match too.
func (b ProducedBatch) Repeats(stored ProducedBatch) bool {
	isSameDate := stored.FirstTime == 0 || b.FirstTime == stored.FirstTime
	return b.Epoch == stored.Epoch && b.Sequence == stored.Sequence && b.Count == stored.Count && isSameDate
}

// indexProducer adds an idempotent producer's batch to the summary. The caller holds mu.
func (s *Segment) indexProducer(b record.Batch) {
	if s.sum.Producers == nil {
		s.sum.Producers = map[int64][]ProducedBatch{}
	}
	all := s.sum.Producers
	id := b.Producer().ID
	all[id] = append([]ProducedBatch{DescribeProduced(b)}, all[id][:min(len(all[id]), RecentBatches-1)]...)
	if len(all) > MaxProducers {
		idlest := id
		for other, batches := range all {
			if batches[0].Offset < all[idlest][0].Offset {
				idlest = other
			}
		}
		delete(all, idlest)
	}
}

// RecentBatches returns a producer's latest batches in the segment, newest first. isFull means that the
// segment remembers as many producers as it can, so it may have forgotten this one.
func (s *Segment) RecentBatches(producer int64) (batches []ProducedBatch, isFull bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sum.Producers[producer], len(s.sum.Producers) >= MaxProducers
}

// Producers returns the latest batches of each producer in the segment. mayLackSome means that the segment
// has had too many producers to remember, or has not been read to its end.
func (s *Segment) Producers() (_ map[int64][]ProducedBatch, mayLackSome bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.sum.Producers), len(s.sum.Producers) >= MaxProducers || s.sum.End.Position < s.end.Position
}

// Outcome is how a transaction has ended.
type Outcome int

// A transaction is undecided until a marker commits or aborts it.
const (
	Undecided Outcome = iota
	Committed
	aborted
)

// transactions is what one segment's batches say about transactions, by producer id. It is derived from
// the log alone, so Kafka's .txnindex is not needed.
type transactions struct {
	// Open has the transactions that no marker in the segment ends.
	Open map[int64]datadir.OpenTransaction `json:"open"`
	// FirstAborts says whether each producer's first marker in the segment is an abort. That marker may end
	// a transaction that began in an earlier segment.
	FirstAborts map[int64]bool `json:"first_aborts"`
	// Aborted has two offsets for each aborted transaction: that of its first record in the segment, and that of its marker.
	Aborted map[int64][][2]int64 `json:"aborted"`
	// Uncommitted means that the rendered sizes were measured with aborted and open transactions included.
	Uncommitted bool `json:"uncommitted"`
}

func (t *transactions) clone() *transactions {
	if t == nil {
		return nil
	}
	return &transactions{maps.Clone(t.Open), maps.Clone(t.FirstAborts), maps.Clone(t.Aborted), t.Uncommitted}
}

// TrackTransaction brings a map of open transactions, by producer id, up to date with a transactional batch.
func TrackTransaction(open map[int64]datadir.OpenTransaction, b record.Batch) {
	producer := b.Producer()
	if b.Control() {
		if ends, _ := b.Marker(); ends {
			delete(open, producer.ID)
		}
	} else if _, isOpen := open[producer.ID]; !isOpen && b.Count() > 0 {
		open[producer.ID] = datadir.OpenTransaction{First: b.FirstOffset(), Epoch: producer.Epoch}
	}
}

// indexTransaction adds a transactional batch to the summary. The caller holds mu.
func (s *Segment) indexTransaction(b record.Batch) {
	if s.sum.Transactions == nil {
		s.sum.Transactions = &transactions{map[int64]datadir.OpenTransaction{}, map[int64]bool{}, map[int64][][2]int64{}, s.dir.ReadUncommitted}
	}
	t := s.sum.Transactions
	if b.Control() {
		id := b.Producer().ID
		ends, aborts := b.Marker()
		if _, seen := t.FirstAborts[id]; ends && !seen {
			t.FirstAborts[id] = aborts
		}
		if txn, isOpen := t.Open[id]; isOpen && ends && aborts {
			t.Aborted[id] = append(t.Aborted[id], [2]int64{txn.First, b.LastOffset()})
		}
	}
	TrackTransaction(t.Open, b)
}

// withTransactions indexes the whole log, and then calls use with mu held, unless the segment has no transactions.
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

// LeftOpen returns, by producer id, the transactions that no marker ends in the indexed part of the segment.
func (s *Segment) LeftOpen() map[int64]datadir.OpenTransaction {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sum.Transactions == nil {
		return nil
	}
	return maps.Clone(s.sum.Transactions.Open)
}

// RememberOutcome tells the segment how a later segment ends a transaction that this one leaves open.
func (s *Segment) RememberOutcome(producer int64, result Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcomes == nil {
		s.outcomes = map[int64]Outcome{}
	}
	s.outcomes[producer] = result
}

// OutcomeWithin says how a producer's transaction at an offset has ended. It gives Undecided if the marker
// is not in this segment, and RememberOutcome has not been told of it.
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

// FirstOutcome returns what a producer's first marker in the segment says, or Undecided if it has none.
// That marker ends any transaction that the producer has left open in an earlier segment.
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

// UpdateOpen changes a map of the transactions that are open before the segment into those that are open after it.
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

// ProducerState returns the transactions that are open at the segment's base, according to the producer
// snapshot that a Kafka broker may have left there. found is false if that file is missing or garbled.
func (s *Segment) ProducerState() (open map[int64]datadir.OpenTransaction, found bool) {
	return datadir.ReadProducerState(s.dir.FS, s.PathOf(datadir.ProducerStateSuffix))
}
