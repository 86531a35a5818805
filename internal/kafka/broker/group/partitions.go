package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"
)

// Topic is what the coordinator needs to know of a topic. One that is removed and made again has another id.
type Topic struct {
	ID         [16]byte
	Partitions int32
}

// Partition names a partition by its topic's id.
type Partition struct {
	Topic  [16]byte `cbor:"topic"`
	Number int32    `cbor:"number,omitempty"`
}

func (p Partition) compare(other Partition) int {
	return cmp.Or(bytes.Compare(p.Topic[:], other.Topic[:]), cmp.Compare(p.Number, other.Number))
}

// TopicPartitions is some partitions of one topic.
type TopicPartitions struct {
	Topic   [16]byte
	Numbers []int32
}

// byTopic gathers partitions that are in order. It never returns nil.
func byTopic(partitions []Partition) []TopicPartitions {
	topics := []TopicPartitions{}
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			topics = append(topics, TopicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Numbers = append(last.Numbers, p.Number)
	}
	return topics
}

// holdings are a member's partitions, each with the epoch in which the member got it.
type holdings map[Partition]int32

func (h holdings) has(p Partition) bool {
	_, found := h[p]
	return found
}

func (h holdings) inOrder() []Partition { return slices.SortedFunc(maps.Keys(h), Partition.compare) }

// catalog is the store's topics, as they were a moment ago. Topics change through the files as well as through
// clients, so the coordinator looks for itself, once for all groups.
type catalog struct {
	list    func() map[string]Topic
	listed  time.Time
	version int // rises with each change
	topics  map[string]Topic
	names   map[[16]byte]string
}

// catalogAge is how long one listing of the topics is used for.
const catalogAge = 250 * time.Millisecond

// topics returns the catalog, which it first renews if that is due.
func (c *Coordinator) topics() *catalog {
	known := &c.catalog
	now := c.clock.Now()
	if now.Sub(known.listed).Abs() < catalogAge {
		return known
	}
	known.listed = now
	topics := known.list()
	if maps.Equal(topics, known.topics) {
		return known
	}
	known.version++
	known.topics = topics
	known.names = map[[16]byte]string{}
	for name, t := range topics {
		known.names[t.ID] = name
	}
	return known
}
