package engine

import (
	"slices"
	"time"

	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
)

// selection is several of a store's topics. It goes by their names, so it has whichever topics bear them now.
type selection struct {
	store   *Store
	names   []string
	isShown func(topic string) bool
}

// Select returns the named topics as the scope of a merge. With no names it has all topics, later ones too.
// A topic for which isShown is false counts as missing, since a replica can hold topics that its mount hides.
func (s *Store) Select(names []string, isShown func(topic string) bool) merge.Scope {
	return selection{s, names, isShown}
}

// WakeMerges makes the readers who wait on a selection that has the topic look at it again.
func (s *Store) WakeMerges(topic string) { s.arrivals.Wake(topic) }

func (s selection) Modified() time.Time                 { return s.store.Modified() }
func (s selection) Arrivals() *merge.Arrivals           { return &s.store.arrivals }
func (s selection) SetResources() *segmentset.Resources { return s.store.shared.ForSets }

func (s selection) Changed() <-chan struct{} {
	if len(s.names) == 0 {
		return s.store.arrivals.Changed()
	}
	return s.store.arrivals.ChangedIn(s.names)
}

func (s selection) has(name string) bool {
	return (len(s.names) == 0 || slices.Contains(s.names, name)) && s.isShown(name)
}

func (s selection) MergedTopics() (topics []merge.Topic) {
	for _, t := range s.store.Topics() {
		if s.has(t.name) {
			topics = append(topics, t)
		}
	}
	return topics
}

func (s selection) MergedTopic(name string) (merge.Topic, bool) {
	if !s.has(name) {
		return nil, false
	}
	t, err := s.store.Topic(name)
	return t, err == nil
}

// CheckPresent needs only the topics that were asked for by name.
func (s selection) CheckPresent() error {
	if s.store.shared.IsClosed() {
		return partition.ErrClosed
	}
	for _, name := range s.names {
		if _, found := s.MergedTopic(name); !found {
			return errTopicRemoved(name)
		}
	}
	return nil
}
