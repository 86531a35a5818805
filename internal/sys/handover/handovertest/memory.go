// Package handovertest hands state from one store to the next, for tests in which both are in one process.
package handovertest

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"topicfs/internal/sys/handover"
)

// Contents is what a process leaves if it is killed at some moment.
type Contents map[handover.Key][]byte

// Memory is a handover.Store on the heap.
type Memory struct {
	mu          sync.Mutex // guards the fields below
	values      Contents
	resuming    bool
	whenResumed []func()
}

// Open returns the store of a process that comes after the one that left the contents.
func Open(left Contents) *Memory {
	m := &Memory{values: Contents{}, resuming: len(left) > 0}
	maps.Copy(m.values, left)
	return m
}

// Contents returns the values as they are now.
func (m *Memory) Contents() Contents {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.values)
}

func (m *Memory) Apply(changes ...handover.Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, change := range changes {
		switch change.Action {
		case handover.Replace:
			m.values[change.Key] = append([]byte{}, change.Bytes...)
		case handover.Extend:
			m.values[change.Key] = slices.Concat(m.values[change.Key], change.Bytes)
		case handover.Remove:
			delete(m.values, change.Key)
		}
	}
}

func (m *Memory) Get(key handover.Key) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.values[key])
}

func (m *Memory) Keys(kind handover.Kind) []handover.Key {
	m.mu.Lock()
	defer m.mu.Unlock()
	keys := slices.SortedFunc(maps.Keys(m.values), func(a, b handover.Key) int { return cmp.Compare(a.ID, b.ID) })
	return slices.DeleteFunc(keys, func(key handover.Key) bool { return key.Kind != kind })
}

func (m *Memory) Resuming() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.resuming
}

func (m *Memory) WhenResumed(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.resuming {
		m.whenResumed = append(m.whenResumed, f)
	}
	return m.resuming
}

func (m *Memory) Resumed() {
	m.mu.Lock()
	waiting := m.whenResumed
	m.resuming, m.whenResumed = false, nil
	m.mu.Unlock()
	for _, f := range waiting {
		f()
	}
}
