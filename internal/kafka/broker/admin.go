package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/sys/fault"
)

// This file has what the requests of administrators share.

// firstOfEach returns the first item with each key, and the keys that more than one item has.
func firstOfEach[Item any, Key comparable](items []Item, keyOf func(Item) Key) (firsts []Item, isRepeated map[Key]bool) {
	isRepeated = map[Key]bool{}
	for _, item := range items {
		key := keyOf(item)
		_, isSeen := isRepeated[key]
		isRepeated[key] = isSeen
		if !isSeen {
			firsts = append(firsts, item)
		}
	}
	return firsts, isRepeated
}

// distinct drops repeated items. Otherwise a small request could ask for the same large answer many times.
func distinct[Item comparable](items []Item) []Item {
	firsts, _ := firstOfEach(items, func(item Item) Item { return item })
	return firsts
}

func errRepeated(name string) error {
	return refuse(kerr.InvalidRequest, "the request names %.260q more than once", name)
}

var errTooManyPartitions = refuse(kerr.PolicyViolation, "one request can make at most %d partitions", maxPartitions)

// partitionChecker returns a function that fails unless clients see a partition. It counts each topic's partitions once.
func (s *Server) partitionChecker() func(topic string, number int32) error {
	counts := map[string]int{}
	return func(topic string, number int32) error {
		if _, isKnown := counts[topic]; !isKnown {
			t, err := s.Store.Topic(topic)
			if err != nil {
				return engine.ErrNoTopic
			}
			counts[topic] = partitionsShown(t)
		}
		if number < 0 || int(number) >= counts[topic] {
			return fault.Of(engine.ErrNoPartition, "there is no partition %d", number)
		}
		return nil
	}
}
