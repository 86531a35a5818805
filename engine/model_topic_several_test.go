package engine_test

import (
	"slices"
	"strings"
	"time"

	"topicfs/engine/merge"
)

// This file gives the model's topic neighbours, so that merges can draw on several topics.

// neighbourNames sort on both sides of the model's own topic.
var neighbourNames = []string{"audit", "web"}

// modelScope is the names of the topics that a merge draws on.
type modelScope []string

var (
	ownTopic = modelScope{"events"}
	// everyTopic includes those that are yet to be made. The filler is hidden, as a cluster's mount can hide a topic.
	everyTopic = modelScope{}
)

func isShown(topic string) bool { return topic != "filler" }

func (s modelScope) has(topic string) bool {
	return isShown(topic) && (len(s) == 0 || slices.Contains(s, topic))
}

func (m *topicModel) randomScope() modelScope {
	scopes := []modelScope{ownTopic, everyTopic}
	if len(m.neighbours) > 0 {
		scopes = append(scopes, modelScope{"events", oneOf(m, m.neighbours...).topic})
	}
	return oneOf(m, scopes...)
}

func (m *topicModel) realScope(s modelScope) merge.Scope {
	if slices.Equal(s, ownTopic) {
		return m.topic
	}
	return m.store.Select(s, isShown)
}

// logsIn returns a scope's partitions in order of topic and number.
func (m *topicModel) logsIn(s modelScope) []*modelLog {
	logs := slices.DeleteFunc(slices.Concat(m.logs, m.neighbours), func(l *modelLog) bool { return !s.has(l.topic) })
	slices.SortStableFunc(logs, func(a, b *modelLog) int { return strings.Compare(a.topic, b.topic) })
	return logs
}

// neighbour returns the partition of a topic that keeps all its records. It makes the topic on first use.
func (m *topicModel) neighbour(name string) *modelLog {
	if logs := m.logsIn(modelScope{name}); len(logs) > 0 {
		return logs[0]
	}
	topic, err := m.store.CreateTopic(name)
	m.must(err)
	m.must(topic.Configure(map[string]string{"retention.ms": "-1", "segment.bytes": "5000"}))
	l, err := newLog(topic, 0)
	m.must(err)
	m.neighbours = append(m.neighbours, l)
	return l
}

// appendNextDoor takes turns between a neighbour and the model's own topic, often within one millisecond.
func (m *topicModel) appendNextDoor() {
	if m.maxBytes > 0 {
		m.t.Skip("the model cannot tell what a budget takes from a neighbour")
	}
	neighbour := m.neighbour(oneOf(m, neighbourNames...))
	for range m.random.IntN(12) {
		m.appendTo(oneOf(m, neighbour, oneOf(m, m.logs...)), m.randomRecords(1+m.random.IntN(3), 200, 10))
		m.advance(oneOf(m, 0, time.Millisecond))
	}
}
