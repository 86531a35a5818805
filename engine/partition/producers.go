package partition

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// producers owns what a partition knows of those who write to it with a producer id: their open
// transactions, and the latest batches of the idempotent ones.
//
// It needs no file of its own. Each segment's summary has that segment's share, so all of it is
// recovered with the log, after any crash.
type producers struct {
	*common
	segments *segmentset.Set

	// allIndexed is set once every summary covers its whole segment. New segments start out so.
	allIndexed atomic.Bool

	// The appender's mu guards these two, which go by producer id.
	open    map[int64]datadir.OpenTransaction
	refused map[int64]segment.ProducedBatch // a batch that the disk had no room for
}

// indexAll indexes what no summary covers yet, as after a crash. It comes before recentOf, with no lock held.
func (ps *producers) indexAll(ctx context.Context) error {
	if ps.allIndexed.Load() {
		return nil
	}
	for _, s := range ps.segments.All() {
		if _, err := s.Describe(ctx); err != nil && !errors.Is(err, segment.ErrGone) {
			return err
		}
	}
	ps.allIndexed.Store(true)
	return nil
}

// recentOf returns a producer's latest batches, the last first. isLatest is false if later ones may have
// been compacted away, or crowded out of a summary.
func (ps *producers) recentOf(producer int64) (recent []segment.ProducedBatch, isLatest bool) {
	crowded := false
	for _, s := range slices.Backward(ps.segments.All()) {
		batches, isFull := s.RecentBatches(producer)
		for len(batches) > 0 && batches[len(batches)-1].Offset < ps.arrived.ProducersFrom {
			batches = batches[:len(batches)-1]
		}
		if recent == nil && len(batches) > 0 {
			isLatest = !crowded && (!s.IsSealed() || ps.dir.Gaps() == segment.NoGaps)
		}
		recent = append(recent, batches...)
		crowded = crowded || isFull
		if len(recent) >= segment.RecentBatches {
			break
		}
	}
	return recent, isLatest
}

// findRepeat returns the offset that a batch has got before, if it has. It needs no lock.
func (ps *producers) findRepeat(b record.Batch) (offset int64, repeats bool) {
	if !b.HasOwnProducer() {
		return 0, false
	}
	next := segment.DescribeProduced(b)
	recent, _ := ps.recentOf(b.Producer().ID)
	for _, old := range recent {
		if old.Epoch == next.Epoch && old.Sequence == next.Sequence && old.Count == next.Count {
			return old.Offset, true
		}
	}
	return 0, false
}

// checkSequence refuses a new batch that is out of order.
func (ps *producers) checkSequence(b record.Batch) error {
	if b.Magic() < 2 || b.Producer().ID < 0 {
		return nil
	}
	if !b.HasOwnProducer() {
		return ErrUnknownProducer
	}
	id, next := b.Producer().ID, segment.DescribeProduced(b)
	if missing, ok := ps.refused[id]; ok && missing.Epoch == next.Epoch && missing.Sequence != next.Sequence {
		return ErrOutOfOrder
	}
	delete(ps.refused, id)
	recent, isLatest := ps.recentOf(id)
	if len(recent) == 0 { // Its batches may all have been deleted, so any sequence is taken, as in Kafka.
		return nil
	}
	last, skipped := recent[0], next.Sequence
	if next.Epoch == last.Epoch {
		skipped = (next.Sequence - last.Sequence - last.Count) & math.MaxInt32
	}
	switch {
	case next.Epoch < last.Epoch:
		return ErrOldEpoch
	case skipped != 0 && (isLatest || skipped > math.MaxInt32/2):
		return ErrOutOfOrder
	}
	return nil
}

// noteRefused keeps a producer's later batches from getting ahead of one that the disk has refused.
// The log alone cannot do that for a producer that it does not know yet.
func (ps *producers) noteRefused(b record.Batch) {
	if _, isStored := ps.findRepeat(b); isStored { // It was the sync that failed.
		return
	}
	if ps.refused == nil || len(ps.refused) >= segment.MaxProducers {
		ps.refused = map[int64]segment.ProducedBatch{}
	}
	if earlier, ok := ps.refused[b.Producer().ID]; !ok || earlier.Epoch != b.Producer().Epoch {
		ps.refused[b.Producer().ID] = segment.DescribeProduced(b)
	}
}

// disown takes one of the listener's producers off a batch that is copied here. That producer may write
// here too, and its next batch could then pass for a repeat.
func disown(b record.Batch) {
	if b.HasOwnProducer() && !b.Transactional() {
		b.SetProducer(record.Producer{ID: -1, Epoch: -1}, -1)
	}
}
