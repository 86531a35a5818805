package engine

import "topicfs/internal/data/record"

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

// batchesByProducer has each producer's latest batches in a segment, the last first. Its slices are never changed.
type batchesByProducer map[int64][]producedBatch

func describeProduced(b record.Batch) producedBatch {
	return producedBatch{b.Producer().Epoch, b.Sequence(), int32(b.LastOffset()-b.FirstOffset()) + 1, b.FirstOffset()}
}

// indexProducer takes in a batch of one of the listener's producers. The caller holds mu.
func (s *segment) indexProducer(b record.Batch) {
	if s.sum.Producers == nil {
		s.sum.Producers = batchesByProducer{}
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

// RecentBatches returns a producer's latest batches in the segment, the last first. isFull means that the
// segment remembers as many producers as it can, so it may have forgotten this one.
func (s *segment) RecentBatches(producer int64) (batches []producedBatch, isFull bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sum.Producers[producer], len(s.sum.Producers) >= maxProducers
}
