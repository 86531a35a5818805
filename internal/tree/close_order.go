package tree

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// releaseWait is how long an operation waits to learn whether a close was the last.
const releaseWait = 100 * time.Millisecond

// storeWait is how much longer it waits once a last close has begun. An unreachable cluster
// can hold that close up for much longer, and reads, .errors and unmount must go on.
const storeWait = 3 * time.Second

// closeOrder keeps operations in the order that their callers see.
//
// Release stores an unfinished line, but comes after close(2) has returned, so the next
// writer could get ahead of it. Flush comes in time, but cannot end the line, since it
// also comes when a duplicate is closed. So Flush adds the file here, and operations that
// it could affect wait, briefly and once, for its Release or its next write.
type closeOrder struct {
	count atomic.Int32 // len(files), so that operations need no lock while it is 0
	mu    sync.Mutex   // guards files
	files map[*OpenFile]*pendingClose
}

type pendingClose struct {
	file      *OpenFile
	releasing atomic.Bool
	over      chan struct{} // closed when the file is removed
}

func (c *closeOrder) add(f *OpenFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		c.files = map[*OpenFile]*pendingClose{}
	}
	if c.files[f] == nil {
		c.files[f] = &pendingClose{file: f, over: make(chan struct{})}
		c.count.Add(1)
	}
}

// releasing notes that the last close has begun, so that others wait for it to end.
func (c *closeOrder) releasing(f *OpenFile) {
	if !f.flushed.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if pending := c.files[f]; pending != nil {
		pending.releasing.Store(true)
	}
}

func (c *closeOrder) remove(f *OpenFile) {
	if c.count.Load() == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if pending := c.files[f]; pending != nil {
		close(pending.over)
		delete(c.files, f)
		c.count.Add(-1)
	}
}

// await waits for the pending closes, other than own's, that can change what the
// named file shows or appends to. Any of them can change .errors, or matter to .daemon.
func (c *closeOrder) await(dir *Entry, name string, own *OpenFile) {
	if c.count.Load() == 0 || dir == nil {
		return
	}
	path := dir.childPath(name) + "/"
	_, inTopic := dir.node.(*topicDir)
	routes := inTopic && strings.HasPrefix(name, "log.") // it can write to any of the topic's partitions
	var nearby []*pendingClose
	c.mu.Lock()
	for f, pending := range c.files {
		scope := f.entry.parent.path + "/"
		if f != own && (strings.HasPrefix(path, scope) || routes && f.entry.parent.parent == dir || dir.parent == nil && name[0] == '.') {
			nearby = append(nearby, pending)
		}
	}
	c.mu.Unlock()
	deadline := time.Now().Add(releaseWait)
	for _, pending := range nearby {
		select {
		case <-pending.over:
		case <-time.After(time.Until(deadline)):
			if !pending.releasing.Load() {
				c.remove(pending.file)
			}
			select {
			case <-pending.over:
			case <-time.After(time.Until(deadline.Add(storeWait))):
				c.remove(pending.file)
			}
		}
	}
}
