package segment

import "topicfs/internal/data/record"

const (
	// RecentBatches is how many batches a producer may have under way.
	RecentBatches = 5
	// MaxProducers bounds a summary. The producer that has been silent for longest is forgotten.
	MaxProducers = 1000
)

// ProducedBatch is a batch of an idempotent producer. It is a plain value.
type ProducedBatch struct {
	Epoch    int16 `json:"e"`
	Sequence int32 `json:"s"`
	Count    int32 `json:"n"`
	Offset   int64 `json:"o"`
}

// batchesByProducer has each producer's latest batches in a segment, the last first. Its slices are never changed.
type batchesByProducer map[int64][]ProducedBatch

func DescribeProduced(b record.Batch) ProducedBatch {
	return ProducedBatch{b.Producer().Epoch, b.Sequence(), int32(b.LastOffset()-b.FirstOffset()) + 1, b.FirstOffset()}
}

// indexProducer takes in a batch of one of the listener's producers. The caller holds mu.
func (s *Segment) indexProducer(b record.Batch) {
	if s.sum.Producers == nil {
		s.sum.Producers = batchesByProducer{}
	}
	all, id := s.sum.Producers, b.Producer().ID
	all[id] = append([]ProducedBatch{DescribeProduced(b)}, all[id][:min(len(all[id]), RecentBatches-1)]...)
	if len(all) > MaxProducers {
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
func (s *Segment) RecentBatches(producer int64) (batches []ProducedBatch, isFull bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sum.Producers[producer], len(s.sum.Producers) >= MaxProducers
}
