package backend

import (
	"sync"
	"sync/atomic"

	"topicfs/engine"
)

// Commons is what the mount and the listener for Kafka clients share, besides the records. The zero value is
// ready, and it is safe for concurrent use.
//
// A consumer group keeps its offsets in the cursors of its name. So that two consumers never move one cursor, a
// name can be claimed by a group that has members, or by cursor files that are locked, but never by both.
type Commons struct {
	// The listener sets Listening before it starts, and keeps the two counts up to date, for the metrics.
	Listening                       bool
	Connections, RefusedConnections atomic.Int64

	// These two are set before the listener starts. Either may be nil.
	//
	// TopicRemoved is called after a client has deleted a topic.
	TopicRemoved func(topic string, partitions []int)
	// SiblingsAccess returns the owners and modes for a partition that a client adds beside those that a topic has.
	SiblingsAccess func(topic string, siblings []int) engine.PartitionAccess

	reads sync.Map // It maps TOPIC or TOPIC/N to a *Reads.

	mu     sync.Mutex               // mu guards the fields below. No other lock is taken under it.
	groups map[string]chan struct{} // Each channel is closed when its group has no more members.
	locks  map[string]int
}

// Reads counts what readers have been given from one partition, or through a topic's own files.
type Reads struct{ Records, Bytes atomic.Int64 }

// ReadsOf returns the counts of a topic or a partition.
func (c *Commons) ReadsOf(path string) *Reads {
	counts, ok := c.reads.Load(path)
	if !ok {
		counts, _ = c.reads.LoadOrStore(path, new(Reads))
	}
	return counts.(*Reads)
}

// ForgetReads drops the counts of a topic or a partition that has been removed.
func (c *Commons) ForgetReads(path string) { c.reads.Delete(path) }

// ClaimForGroup gives a cursor's name to a consumer group until release is called. It fails if a cursor of that name is locked.
func (c *Commons) ClaimForGroup(cursor string) (release func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.locks[cursor] > 0 {
		return nil, false
	}
	if c.groups == nil {
		c.groups = map[string]chan struct{}{}
	}
	ended := make(chan struct{})
	c.groups[cursor] = ended
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.groups, cursor)
		close(ended)
	}, true
}

// ClaimForLock counts a lock until ReleaseLock, and returns nil. If a group has the name, it returns a channel
// that is closed when the group lets go.
func (c *Commons) ClaimForLock(cursor string) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ended := c.groups[cursor]; ended != nil {
		return ended
	}
	if c.locks == nil {
		c.locks = map[string]int{}
	}
	c.locks[cursor]++
	return nil
}

// ReleaseLock undoes one ClaimForLock.
func (c *Commons) ReleaseLock(cursor string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.locks[cursor]--
	if c.locks[cursor] <= 0 {
		delete(c.locks, cursor)
	}
}

// UsersOf reports whether a group, or a locked file, has claimed a cursor's name.
func (c *Commons) UsersOf(cursor string) (group, lock bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.groups[cursor] != nil, c.locks[cursor] > 0
}
