package partition

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// This file is the half of producers that stores an idempotent producer's batches once, and in order.

// producerMemory is how old a broker's segment may be and still be read to learn its producers. That
// spares reading all of an adopted log. Kafka forgets a producer after the same time.
const producerMemory = 24 * time.Hour

// history is a producer's latest known batches, the last first.
type history []segment.ProducedBatch

// sealedHistories joins what the sealed segments know of their producers, so that a look-up need not visit each.
type sealedHistories struct {
	mu         sync.Mutex       // guards the fields below; only segments' own locks are taken under it
	oldest     *segment.Segment // the first segment when this was built; if that goes, it is built again
	until      int64            // the offset up to which the segments have been taken in
	byProducer map[int64]history
	// unsureUntil is the end of the last segment that may not list all its producers.
	unsureUntil int64
}

// update takes in the segments that have been sealed since the last call. The caller holds mu.
func (h *sealedHistories) update(segments []*segment.Segment) {
	if h.oldest != segments[0] {
		h.oldest = segments[0]
		h.until = 0
		h.unsureUntil = 0
		h.byProducer = map[int64]history{}
	}
	for _, seg := range segments[segment.Covering(segments, h.until) : len(segments)-1] {
		producers, mayLackSome := seg.Producers()
		for id, batches := range producers {
			if later := since(batches, h.until); len(later) > 0 { // Compaction may have joined it with segments that were taken in.
				h.byProducer[id] = joined(later, h.byProducer[id])
			}
		}
		h.until = seg.Limit().Offset
		if mayLackSome {
			h.unsureUntil = h.until
		}
	}
}

func joined(later, earlier history) history {
	all := slices.Concat(later, earlier)
	return all[:min(len(all), segment.RecentBatches)]
}

// since leaves out the batches before an offset.
func since(batches history, offset int64) history {
	for len(batches) > 0 && batches[len(batches)-1].Offset < offset {
		batches = batches[:len(batches)-1]
	}
	return batches
}

// prepare must be called before any look-up of a producer. After a crash or an adoption it may have to read
// whole segments, so the caller holds no lock.
func (ps *producers) prepare(ctx context.Context) error {
	if ps.isPrepared.Load() {
		return nil
	}
	now := ps.segments.Dir.Clock.Now()
	for _, seg := range ps.segments.All() {
		if seg.Base < ps.brokerEnd && now.Sub(seg.ModTime()) > producerMemory {
			continue
		}
		if _, err := seg.Describe(ctx); err != nil && !errors.Is(err, segment.ErrGone) {
			return err
		}
	}
	ps.isPrepared.Store(true)
	return nil
}

// historyOf returns an idempotent producer's latest known batches. isLatest is false if it may have sent
// later ones, which compaction has removed or a summary does not list.
func (ps *producers) historyOf(producer int64) (_ history, isLatest bool) {
	sealed := &ps.sealed
	sealed.mu.Lock()
	defer sealed.mu.Unlock()
	segments := ps.segments.All()
	recent, mayBeForgotten := segments[len(segments)-1].RecentBatches(producer)
	isLatest = len(recent) > 0
	if len(recent) < segment.RecentBatches {
		sealed.update(segments)
		recent = joined(recent, sealed.byProducer[producer])
	}
	if !isLatest && len(recent) > 0 {
		isLatest = !mayBeForgotten && recent[0].Offset >= sealed.unsureUntil && ps.segments.Dir.Gaps() == segment.NoGaps
	}
	return since(recent, ps.firstOffset), isLatest
}

// findDuplicate returns the stored batch that an idempotent producer's batch repeats, if any. It needs no lock.
func (ps *producers) findDuplicate(b record.Batch) (_ segment.ProducedBatch, found bool) {
	if !b.IsIdempotent() {
		return segment.ProducedBatch{}, false
	}
	recent, _ := ps.historyOf(b.Producer().ID)
	if i := slices.IndexFunc(recent, segment.DescribeProduced(b).Repeats); i >= 0 {
		return recent[i], true
	}
	return segment.ProducedBatch{}, false
}

// checkSequence refuses an idempotent producer's new batch unless it follows that producer's last one.
func (ps *producers) checkSequence(b record.Batch) error {
	if !b.IsIdempotent() {
		return nil
	}
	id := b.Producer().ID
	next := segment.DescribeProduced(b)
	if missing, found := ps.failed[id]; found && missing.Epoch == next.Epoch && missing.Sequence != next.Sequence {
		return ErrOutOfOrder
	}
	delete(ps.failed, id)
	recent, isLatest := ps.historyOf(id)
	if len(recent) == 0 { // The producer's batches may all have been deleted, so any sequence is taken, as in Kafka.
		return nil
	}
	last := recent[0]
	if next.Epoch < last.Epoch {
		return ErrOldEpoch
	}
	skipped := next.Sequence // Each epoch starts at sequence number 0.
	if next.Epoch == last.Epoch {
		// Sequence numbers wrap at 31 bits, so a step back shows as a very large step forward.
		skipped = (next.Sequence - last.Sequence - last.Count) & math.MaxInt32
	}
	if skipped != 0 && (isLatest || skipped > math.MaxInt32/2) {
		return ErrOutOfOrder
	}
	return nil
}

// noteFailed remembers a batch that could not be written, so that its producer's later batches are refused
// until it is sent again. The log alone cannot enforce that order if it has no earlier batch of that producer.
func (ps *producers) noteFailed(b record.Batch) {
	if _, isStored := ps.findDuplicate(b); isStored { // The batch was written, and only the sync failed.
		return
	}
	if ps.failed == nil || len(ps.failed) >= segment.MaxProducers {
		ps.failed = map[int64]segment.ProducedBatch{}
	}
	if earlier, found := ps.failed[b.Producer().ID]; !found || earlier.Epoch != b.Producer().Epoch {
		ps.failed[b.Producer().ID] = segment.DescribeProduced(b)
	}
}

// clearProducerID takes a producer id that topicfs gave out off a batch that is copied from another
// partition. That producer may write here too, and its next batch could then pass for a duplicate. A
// transaction needs an id, so it gets one that no producer has.
func clearProducerID(b record.Batch) {
	switch {
	case !b.HasOwnProducer():
	case b.Transactional():
		b.SetProducer(b.Producer().AsCopied(), b.Sequence())
	default:
		b.SetProducer(record.Producer{ID: -1, Epoch: -1}, -1)
	}
}

// Producers returns the last batch of each idempotent producer that the partition remembers, by its id.
func (p *Partition) Producers(ctx context.Context) (map[int64]segment.ProducedBatch, error) {
	ps := p.producers
	if err := ps.prepare(ctx); err != nil {
		return nil, err
	}
	ps.sealed.mu.Lock()
	defer ps.sealed.mu.Unlock()
	segments := ps.segments.All()
	ps.sealed.update(segments)
	active, _ := segments[len(segments)-1].Producers()
	last := map[int64]segment.ProducedBatch{}
	for id, batches := range ps.sealed.byProducer {
		last[id] = batches[0]
	}
	for id, batches := range active {
		last[id] = batches[0]
	}
	maps.DeleteFunc(last, func(_ int64, b segment.ProducedBatch) bool { return b.Offset < ps.firstOffset })
	return last, nil
}

// CheckEpochHasBegun fails with ErrOutOfOrder unless the producer's last known batch has its present epoch.
func (p *Partition) CheckEpochHasBegun(ctx context.Context, producer record.Producer) error {
	if err := p.producers.prepare(ctx); err != nil {
		return err
	}
	if recent, _ := p.producers.historyOf(producer.ID); len(recent) == 0 || recent[0].Epoch != producer.Epoch {
		return ErrOutOfOrder
	}
	return nil
}
