package backend

import (
	"sync"
	"sync/atomic"

	"topicfs/engine"
)

// Commons is what the files and the listener both use, besides the records. The zero value is ready, and it
// is safe for concurrent use.
//
// A cursor's name is used by a consumer group that has members, or by files that are locked, but never by both.
type Commons struct {
	// Listening is set once. The listener keeps the next two up to date.
	Listening                       bool
	Connections, RefusedConnections atomic.Int64

	// TopicRemoved, if the files have set it before the listener starts, is told of a topic that a client has deleted.
	TopicRemoved func(topic string, partitions []int)
	// SiblingsAccess, if the files have set it by then too, gives the owners and modes for a partition that a
	// client adds beside those that a topic has.
	SiblingsAccess func(topic string, siblings []int) engine.PartitionAccess

	reads sync.Map // by TOPIC or TOPIC/N, its *Reads

	mu     sync.Mutex               // guards the fields below; no other lock is taken under it
	groups map[string]chan struct{} // each is closed when its group has no more members
	locks  map[string]int
}

// Reads is what readers have been given of one partition, or of a topic through its own files.
type Reads struct{ Records, Bytes atomic.Int64 }

// ReadsOf returns the counts of a topic or a partition.
func (c *Commons) ReadsOf(path string) *Reads {
	counts, ok := c.reads.Load(path)
	if !ok {
		counts, _ = c.reads.LoadOrStore(path, new(Reads))
	}
	return counts.(*Reads)
}

// ForgetReads is for a topic or a partition that has been removed.
func (c *Commons) ForgetReads(path string) { c.reads.Delete(path) }

// ClaimForGroup reports false if a file is locked under that name. Otherwise the name is the group's until release.
func (c *Commons) ClaimForGroup(cursor string) (release func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.locks[cursor] > 0 {
		return nil, false
	} else if c.groups == nil {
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
	} else if c.locks == nil {
		c.locks = map[string]int{}
	}
	c.locks[cursor]++
	return nil
}

// ReleaseLock undoes one ClaimForLock.
func (c *Commons) ReleaseLock(cursor string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.locks[cursor]--; c.locks[cursor] <= 0 {
		delete(c.locks, cursor)
	}
}

// UsersOf says who has a cursor's name.
func (c *Commons) UsersOf(cursor string) (group, lock bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.groups[cursor] != nil, c.locks[cursor] > 0
}
