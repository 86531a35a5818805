package tree

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// releaseWait is how long an operation waits in case another descriptor of a file that was just
// closed is about to be closed too, such as a copy in a child between its fork and its exec.
const releaseWait = 100 * time.Millisecond

// storeWait is how much longer anything but a write waits for a last close on a cluster. One that
// is unreachable can hold that close up for much longer, and reads, .errors and unmount must go on.
const storeWait = 3 * time.Second

// closeOrder keeps operations in the order that their callers see.
//
// Release stores an unfinished line, but comes after close(2) has returned, so the next writer
// could get ahead of it. So the front end calls Closed before it starts on any later request. That
// adds the file here, and operations that it could affect wait until it has been released.
//
// Flush adds the file too, but for no longer than releaseWait, since it also comes when a
// duplicate is closed.
type closeOrder struct {
	count atomic.Int32 // len(files), so that operations need no lock while it is 0
	mu    sync.Mutex   // guards files, and each one's last
	files map[*OpenFile]*pendingClose
}

type pendingClose struct {
	file  *OpenFile
	scope string        // the path of its directory, with a slash
	last  bool          // it is known to be the last close
	over  chan struct{} // closed when the file is removed

	hurry   sync.Once
	awaited time.Time // set under hurry
}

// start begins the last close now, since the front end may have it far back in a queue. It
// returns when that was first asked for.
func (p *pendingClose) start() time.Time {
	p.hurry.Do(func() {
		p.awaited = time.Now()
		go p.file.release()
	})
	return p.awaited
}

func (c *closeOrder) add(f *OpenFile, last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		c.files = map[*OpenFile]*pendingClose{}
	}
	if c.files[f] == nil {
		c.files[f] = &pendingClose{file: f, scope: f.entry.Parent.path + "/", over: make(chan struct{})}
		c.count.Add(1)
	}
	c.files[f].last = c.files[f].last || last
}

func (c *closeOrder) remove(f *OpenFile) { c.removeUnless(f, false) }

// removeUnless removes a file, unless keepLast is set and its close is the last.
func (c *closeOrder) removeUnless(f *OpenFile, keepLast bool) {
	if c.count.Load() == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if pending := c.files[f]; pending != nil && !(keepLast && pending.last) {
		close(pending.over)
		delete(c.files, f)
		c.count.Add(-1)
	}
}

// nearby returns the pending closes, other than own's, that can change what the named file
// shows or appends to. Any of them can change .errors, or matter to .daemon.
func (c *closeOrder) nearby(dir *Entry, name string, own *OpenFile) (last, maybeLast []*pendingClose) {
	path := dir.childPath(name) + "/"
	_, inTopic := dir.node.(*topicDir)
	topic := dir.path + "/"
	_, notNumber := parsePartition(name)
	routes := inTopic && name != "config" && notNumber != nil // it draws on all of the topic's partitions
	if _, isKey := dir.node.(*keysDir); isKey {
		routes, topic = true, dir.Parent.path+"/"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for f, pending := range c.files {
		switch near := strings.HasPrefix(path, pending.scope) || routes && strings.HasPrefix(pending.scope, topic) || dir.Parent == nil && name[0] == '.'; {
		case f == own || !near:
		case pending.last:
			last = append(last, pending)
		default:
			maybeLast = append(maybeLast, pending)
		}
	}
	return last, maybeLast
}

// awaitCloses waits for the closes that an operation on the named file should see. writes says
// that the operation changes records or settings.
func (t *Tree) awaitCloses(dir *Entry, name string, own *OpenFile, writes bool) {
	c := &t.closeOrder
	if c.count.Load() == 0 || dir == nil {
		return
	}
	last, maybeLast := c.nearby(dir, name, own)
	deadline := time.Now().Add(releaseWait)
	for _, pending := range maybeLast {
		select {
		case <-pending.over:
		case <-time.After(time.Until(deadline)):
			c.removeUnless(pending.file, true)
		}
	}
	for _, pending := range append(last, maybeLast...) {
		select {
		case <-pending.over:
			continue
		default:
		}
		var outOfPatience <-chan time.Time
		if since := pending.start(); !writes && t.backend.IsRemote() {
			if outOfPatience = time.After(time.Until(since.Add(storeWait))); time.Since(deadline) > storeWait {
				return
			}
		}
		select {
		case <-pending.over:
		case <-outOfPatience:
		}
	}
}
