package tree

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// releaseWait is how long an operation waits to learn whether a close was the last.
const releaseWait = 100 * time.Millisecond

// storeWait is how long it waits for the line, which a cluster that is away can
// hold up for much longer. Reads, .errors and unmount must go on meanwhile.
const storeWait = 3 * time.Second

// closings keeps operations in the order that their callers see.
//
// An unfinished line is stored at the last close, but the kernel sends that
// RELEASE after close has returned, so the next writer could get ahead of it.
// The FLUSH that close does wait for cannot end the line, since it also comes
// when a duplicate is closed. So a FLUSH only marks the file, and operations
// nearby wait, briefly and once, for its RELEASE or its next write.
type closings struct {
	count atomic.Int32
	mu    sync.Mutex
	files map[*openFile]*closing
}

type closing struct {
	file      *openFile
	releasing atomic.Bool
	over      chan struct{}
}

func (c *closings) add(f *openFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		c.files = map[*openFile]*closing{}
	}
	if c.files[f] == nil {
		c.files[f] = &closing{file: f, over: make(chan struct{})}
		c.count.Add(1)
	}
}

// releasing notes that the last close has come, and so is worth a longer wait.
func (c *closings) releasing(f *openFile) {
	if !f.flushed.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if marked := c.files[f]; marked != nil {
		marked.releasing.Store(true)
	}
}

func (c *closings) remove(f *openFile) {
	if c.count.Load() == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if marked := c.files[f]; marked != nil {
		close(marked.over)
		delete(c.files, f)
		c.count.Add(-1)
	}
}

// await waits for the marked files, other than own, that can change what the
// named file shows or appends to.
func (c *closings) await(dir *inode, name string, own *openFile) {
	if c.count.Load() == 0 || dir == nil {
		return
	}
	path := dir.childPath(name) + "/"
	_, inTopic := dir.node.(*topicDir)
	routes := inTopic && strings.HasPrefix(name, "log.") // to any of the topic's partitions
	var nearby []*closing
	c.mu.Lock()
	for f, marked := range c.files {
		scope := f.inode.parent.path + "/"
		if f != own && (strings.HasPrefix(path, scope) || routes && f.inode.parent.parent == dir || dir.parent == nil && name[0] == '.') {
			nearby = append(nearby, marked)
		}
	}
	c.mu.Unlock()
	deadline := time.Now().Add(releaseWait)
	for _, marked := range nearby {
		select {
		case <-marked.over:
		case <-time.After(time.Until(deadline)):
			if !marked.releasing.Load() {
				c.remove(marked.file)
			}
			select {
			case <-marked.over:
			case <-time.After(time.Until(deadline.Add(storeWait))):
				c.remove(marked.file)
			}
		}
	}
}
