package partition

import (
	"context"
	"slices"
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// producers owns what a partition knows of the Kafka clients that write to it with a producer id: which
// transactions are open, how the others ended, and the latest batches of each idempotent producer.
//
// It has no file of its own. Each segment's summary holds that segment's share, so all of it is recovered
// with the log after any crash.
type producers struct {
	segments *segmentset.Set
	// firstOffset, which loading sets, is where the log ended when it was copied or renamed to this
	// partition. Earlier batches were sent to another partition, so their sequence numbers do not count.
	firstOffset int64
	// brokerEnd, which loading sets, is an offset below which a Kafka broker wrote every segment.
	brokerEnd int64
	// isPrepared is set once the recent segments' summaries list all their producers. New segments always do.
	isPrepared atomic.Bool
	sealed     sealedHistories

	// openInOrder repeats open, oldest first, for readers. It is replaced whole.
	openInOrder atomic.Pointer[[]OpenTransaction]

	// The appender's mu guards these two maps, whose keys are producer ids.
	open   map[int64]datadir.OpenTransaction
	failed map[int64]segment.ProducedBatch // a batch that could not be written, and must come next
}

// load works out which transactions are open. It starts from Kafka's latest .snapshot file of producers,
// if there is one, so that the segments before that need not be read.
func (ps *producers) load(ctx context.Context, s state) error {
	ps.firstOffset = s.Arrival.ProducersFrom
	ps.open = map[int64]datadir.OpenTransaction{}
	defer ps.publishFirstOpen()
	if !s.mayHave().transactions {
		return nil
	}
	segments := ps.segments.All()
	for i, seg := range slices.Backward(segments) {
		if open, found := seg.ProducerState(); found {
			ps.open = open
			ps.brokerEnd = seg.Base
			segments = segments[i:]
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

// MayHaveTransactions is false if the log is known to have no transactional batch.
func (p *Partition) MayHaveTransactions() bool { return p.durability.mayHaveTransactions.Load() }

// noteTransactional opens or ends a transaction for a batch that is being appended. It must come before
// readers can see the batch.
func (ps *producers) noteTransactional(b record.Batch) {
	before := len(ps.open)
	segment.TrackTransaction(ps.open, b)
	if len(ps.open) != before {
		ps.publishFirstOpen()
	}
}

func (ps *producers) forgetOpen() {
	clear(ps.open)
	ps.publishFirstOpen()
}

// publishFirstOpen tells readers where the oldest open transaction starts, since they must stop there.
func (ps *producers) publishFirstOpen() {
	first := int64(record.NoEnd)
	var all []OpenTransaction
	for id, txn := range ps.open {
		first = min(first, txn.First)
		all = append(all, OpenTransaction{record.Producer{ID: id, Epoch: txn.Epoch}, txn.First})
	}
	slices.SortFunc(all, byFirstOffset)
	ps.openInOrder.Store(&all)
	ps.segments.SetFirstOpen(first)
}

// checkNoneHides fails if a transaction that nothing here will end would hide a new record from every reader.
func (ps *producers) checkNoneHides() error {
	if ps.segments.End() == ps.segments.LogEnd() {
		return nil
	}
	for _, open := range *ps.openInOrder.Load() {
		if !open.Producer.IsCoordinatedHere() {
			return fault.Of(ErrOpenTransaction, "a transaction is open from offset %d and would hide the record", max(open.First, ps.segments.Start()))
		}
	}
	return nil
}

// outcomeOf says whether a producer's transactional batch, at an offset in seg, was committed or aborted,
// or is still undecided. It needs no lock.
func (ps *producers) outcomeOf(seg *segment.Segment, producer, offset int64) (segment.Outcome, error) {
	firstOpen := ps.segments.FirstOpen() // It is read first, in case the transaction ends during the search.
	outcome, err := seg.OutcomeWithin(producer, offset)
	if err != nil || outcome != segment.Undecided {
		return outcome, err
	}
	segments := ps.segments.All()
	for _, later := range segments[segment.Covering(segments, seg.Base):] {
		if later.Base < seg.Limit().Offset {
			continue
		}
		outcome, err := later.FirstOutcome(producer)
		if err != nil {
			return segment.Undecided, err
		}
		if outcome != segment.Undecided {
			seg.RememberOutcome(producer, outcome)
			return outcome, nil
		}
	}
	if offset < firstOpen {
		// No marker ends the transaction, but Kafka's .snapshot file did not list it as open. Kafka
		// shows such records.
		return segment.Committed, nil
	}
	return segment.Undecided, nil
}

// rememberOutcomes has a segment that is about to be removed cache how its transactions end. Its readers
// may outlast the later segments that have the commit and abort markers.
func (ps *producers) rememberOutcomes(seg *segment.Segment) {
	for producer, txn := range seg.LeftOpen() {
		_, _ = ps.outcomeOf(seg, producer, txn.First) // A reader that needs the outcome gets the error itself.
	}
}
