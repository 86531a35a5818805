package merge

import (
	"context"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
)

// Scope is the topics that a merge draws on: one, some or all of a store's.
type Scope interface {
	// MergedTopics returns the topics as they are now, in order of name.
	MergedTopics() []Topic
	// MergedTopic returns the one of them that has a name.
	MergedTopic(name string) (_ Topic, found bool)
	// CheckPresent fails once a topic that the scope cannot do without has been removed or cut off, or its store closed.
	CheckPresent() error
	Modified() time.Time

	// Arrivals has every append to the topics. It may have those to other topics too.
	Arrivals() *Arrivals
	// Changed returns a channel that is closed by the next append to one of the topics, or by its removal.
	Changed() <-chan struct{}
	SetResources() *segmentset.Resources
}

// Topic is what a merge needs of each topic in its scope.
type Topic interface {
	Name() string
	// Origin is empty unless the topic is a cluster's replica.
	Origin() string

	Partitions() []int
	PartitionCount() int
	HasPartition(number int) bool
	Partition(ctx context.Context, number int) (*partition.Partition, error)
	// LoadedPartition returns nil for a partition that would first have to be loaded.
	LoadedPartition(number int) *partition.Partition
}

// MayJoin is asked before a merge takes in a new partition. If it refuses, the merge grows no further, and
// gives that error at its end.
type MayJoin func(topic string, partition int) error

// partitionID names a partition. One that is removed and made again has the same.
type partitionID struct {
	topic  string
	number int
}

func idOf(p *partition.Partition) partitionID { return partitionID{p.Dir().Topic, p.Number()} }

func partitionCount(scope Scope) (count int) {
	for _, t := range scope.MergedTopics() {
		count += t.PartitionCount()
	}
	return count
}

// endsOfAll returns the current end of each loaded partition, for when the order of arrival is unknown.
func endsOfAll(scope Scope) (list []growth) {
	for _, t := range scope.MergedTopics() {
		for _, number := range t.Partitions() {
			if p := t.LoadedPartition(number); p != nil {
				list = append(list, growth{idOf(p), p.End()})
			}
		}
	}
	return list
}
