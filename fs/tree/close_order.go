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

// clusterWait is how long anything but a write waits for a last close on a cluster. An unreachable cluster
// can hold that close up for much longer, and reads, .errors and unmounting must go on.
const clusterWait = 3 * time.Second

// closeOrder keeps operations in the order that their callers see.
//
// Release stores an unfinished line, but comes after close(2) has returned, so the next writer
// could get ahead of it. So the front end calls Closed before it starts on any later request. That
// adds the file here, and operations that it could affect wait until it has been released.
//
// Flush adds the file too, but for no longer than releaseWait, since it also comes when a
// duplicate is closed.
type closeOrder struct {
	count atomic.Int32 // This is len(files), so that operations need no lock while it is 0.
	mu    sync.Mutex   // mu guards files, and the field last of each.
	files map[*OpenFile]*pendingClose
}

type pendingClose struct {
	file *OpenFile
	dir  string        // This is the path of the file's directory.
	last bool          // The close is known to be the file's last.
	over chan struct{} // This is closed when nobody need wait any longer.

	startOnce sync.Once
	started   time.Time
}

// start begins the last close now, since the front end may have it far back in a queue. It
// returns the time of its own first call.
func (p *pendingClose) start() time.Time {
	p.startOnce.Do(func() {
		p.started = time.Now()
		go p.file.release(true)
	})
	return p.started
}

func (c *closeOrder) add(f *OpenFile, last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[f] == nil {
		c.files[f] = &pendingClose{file: f, dir: f.entry.Parent.path, over: make(chan struct{})}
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

// affecting returns the pending closes, other than that of own, that can change what the named file shows or appends to.
func (c *closeOrder) affecting(dir *Entry, name string, own *OpenFile) (last, maybeLast []*pendingClose) {
	path := dir.childPath(name)
	var sources string
	var hasSources bool
	if aggregator, ok := dir.node.(Aggregator); ok {
		sources, hasSources = aggregator.DependsOn(name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for f, pending := range c.files {
		affects := isWithin(path, pending.dir) || hasSources && isWithin(pending.dir, sources)
		switch {
		case f == own || !affects:
		case pending.last:
			last = append(last, pending)
		default:
			maybeLast = append(maybeLast, pending)
		}
	}
	return last, maybeLast
}

func isWithin(path, dir string) bool { return dir == "" || strings.HasPrefix(path+"/", dir+"/") }

// awaitCloses waits for the closes that an operation on the named file should see. writes says
// that the operation changes records or settings.
func (t *Tree) awaitCloses(dir *Entry, name string, own *OpenFile, writes bool) {
	c := &t.closeOrder
	if c.count.Load() == 0 || dir == nil {
		return
	}
	last, maybeLast := c.affecting(dir, name, own)
	deadline := time.Now().Add(releaseWait)
	for _, pending := range maybeLast {
		select {
		case <-pending.over:
		case <-time.After(time.Until(deadline)):
			c.removeUnless(pending.file, true)
		}
	}
	mayGiveUp := !writes && t.services.Backend.IsRemote()
	for _, pending := range append(last, maybeLast...) {
		select {
		case <-pending.over:
			continue
		default:
		}
		started := pending.start()
		var timeout <-chan time.Time
		if mayGiveUp {
			if time.Since(deadline) > clusterWait {
				return
			}
			timeout = time.After(time.Until(started.Add(clusterWait)))
		}
		select {
		case <-pending.over:
		case <-timeout:
		}
	}
}
