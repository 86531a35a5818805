package engine

import (
	"context"
	"errors"
	"math"
	"slices"

	"topicfs/internal/data/record"
	"topicfs/internal/wire"
)

// An idempotent producer numbers its batches, and sends one again if it gets no answer. Each segment's summary
// has the last few of each producer. So they are recovered with the log, after any crash, and need no file of their own.

const (
	// recentBatches is how many batches a producer may have under way.
	recentBatches = 5
	// maxProducers bounds a summary. The producer that has been silent for longest is forgotten.
	maxProducers = 1000
)

// producedBatch is a batch of an idempotent producer. It is a plain value.
type producedBatch struct {
	Epoch    int16 `json:"e"`
	Sequence int32 `json:"s"`
	Count    int32 `json:"n"`
	Offset   int64 `json:"o"`
}

// producers has each producer's latest batches in a segment, the last first. Its slices are never changed.
type producers map[int64][]producedBatch

func describeProduced(b record.Batch) producedBatch {
	return producedBatch{b.Producer().Epoch, b.Sequence(), int32(b.LastOffset()-b.FirstOffset()) + 1, b.FirstOffset()}
}

// indexProducer takes in a batch of one of the listener's producers. The caller holds mu.
func (s *segment) indexProducer(b record.Batch) {
	if s.sum.Producers == nil {
		s.sum.Producers = producers{}
	}
	all, id := s.sum.Producers, b.Producer().ID
	all[id] = append([]producedBatch{describeProduced(b)}, all[id][:min(len(all[id]), recentBatches-1)]...)
	if len(all) > maxProducers {
		for other, batches := range all {
			if batches[0].Offset < all[id][0].Offset {
				id = other
			}
		}
		delete(all, id)
	}
}

// learnProducers indexes what no summary covers yet, as after a crash. It comes before recentOf, with no lock held.
func (set *segmentSet) learnProducers(ctx context.Context) error {
	if set.allDescribed.Load() {
		return nil
	}
	for _, s := range set.all() {
		if _, err := s.describe(ctx); err != nil && !errors.Is(err, errSegmentGone) {
			return err
		}
	}
	set.allDescribed.Store(true)
	return nil
}

// recentOf returns a producer's latest batches, the last first. whole is false if later ones may have been
// compacted away, or crowded out of a summary.
func (set *segmentSet) recentOf(producer int64) (recent []producedBatch, whole bool) {
	crowded := false
	for _, s := range slices.Backward(set.all()) {
		s.mu.Lock()
		batches, isFull := s.sum.Producers[producer], len(s.sum.Producers) >= maxProducers
		s.mu.Unlock()
		for len(batches) > 0 && batches[len(batches)-1].Offset < set.arrived.ProducersFrom {
			batches = batches[:len(batches)-1]
		}
		if recent == nil && len(batches) > 0 {
			whole = !crowded && (!s.sealed.Load() || !set.sparse.Load())
		}
		if recent, crowded = append(recent, batches...), crowded || isFull; len(recent) >= recentBatches {
			break
		}
	}
	return recent, whole
}

// findRepeat returns the offset that a batch has got before, if it has.
func (set *segmentSet) findRepeat(b record.Batch) (offset int64, repeats bool) {
	if !b.HasOwnProducer() {
		return 0, false
	}
	next := describeProduced(b)
	recent, _ := set.recentOf(b.Producer().ID)
	for _, old := range recent {
		if next.Offset = old.Offset; old == next {
			return old.Offset, true
		}
	}
	return 0, false
}

// checkSequence refuses a new batch that is out of order.
func (a *appender) checkSequence(b record.Batch) error {
	if b.Magic() < 2 || b.Producer().ID < 0 {
		return nil
	} else if !b.HasOwnProducer() {
		return wire.ErrUnknownProducer
	}
	id, next := b.Producer().ID, describeProduced(b)
	recent, whole := a.segments.recentOf(id)
	if missing, ok := a.unstored[id]; ok && missing.Epoch == next.Epoch && missing.Sequence != next.Sequence {
		return wire.ErrOutOfOrder
	}
	delete(a.unstored, id)
	if len(recent) == 0 { // as in Kafka: its batches may all have been deleted
		return nil
	}
	last, skipped := recent[0], next.Sequence
	if next.Epoch == last.Epoch {
		skipped = (next.Sequence - last.Sequence - last.Count) & math.MaxInt32
	}
	if next.Epoch < last.Epoch {
		return wire.ErrOldEpoch
	} else if skipped != 0 && (whole || skipped > math.MaxInt32/2) {
		return wire.ErrOutOfOrder
	}
	return nil
}

// noteUnstored takes mu. It keeps the batches that are on their way from getting ahead of one that the disk
// has refused, which the log alone cannot do for a producer that it does not know.
func (a *appender) noteUnstored(b record.Batch, cause error) {
	if !b.HasOwnProducer() || errors.Is(cause, ErrInvalid) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, isStored := a.segments.findRepeat(b); isStored { // it was the sync that failed
		return
	} else if a.unstored == nil || len(a.unstored) >= maxProducers {
		a.unstored = map[int64]producedBatch{}
	}
	if earlier, ok := a.unstored[b.Producer().ID]; !ok || earlier.Epoch != b.Producer().Epoch {
		a.unstored[b.Producer().ID] = describeProduced(b)
	}
}

// disown takes a listener's producer off a batch that is copied here. That producer may write here too, and its
// next batch could pass for a repeat.
func disown(b record.Batch) {
	if b.HasOwnProducer() && !b.Transactional() {
		b.SetProducer(record.Producer{ID: -1, Epoch: -1}, -1)
	}
}
