package tree

import (
	"maps"
	"sync"
	"time"
)

// The kernel holds a node's lock through each append and each fsync. So a file that waits for the disk on a
// log's usual node holds up every other writer, and writers that sync could never share a sync. Such a file
// gets a private node. A look-up does not say what it is for, so the tree fails the open with ESTALE. The
// kernel then looks the name up again, gets the private node, and opens that. It does so only once for each call.

// reopenWindow is how long after an ESTALE a thread's look-ups are taken to be the kernel's second attempt.
const reopenWindow = time.Second

// reopens has the threads whose open the kernel is attempting a second time.
type reopens struct {
	mu      sync.Mutex
	threads map[uint32]reopen
}

type reopen struct {
	since            time.Time
	wantsPrivateNode bool
}

func (r *reopens) add(thread uint32, wantsPrivateNode bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.threads) > 1000 { // Some threads never come back, because they were killed or were not opening a file.
		maps.DeleteFunc(r.threads, func(_ uint32, old reopen) bool { return time.Since(old.since) > time.Minute })
	}
	r.threads[thread] = reopen{time.Now(), wantsPrivateNode}
}

// take forgets a thread, and reports whether its open may be a second attempt.
func (r *reopens) take(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, found := r.threads[thread]
	delete(r.threads, thread)
	return found
}

func (r *reopens) wantsPrivateNode(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := r.threads[thread]
	return found.wantsPrivateNode && time.Since(found.since) < reopenWindow
}

// redirectToPrivateNode reports whether an open must fail, so that the kernel comes back for a private node.
func (t *Tree) redirectToPrivateNode(caller Caller, e *Entry, flags Flags) bool {
	s, ok := e.node.(Splitter)
	if !ok {
		return false
	}
	isSecondAttempt := t.reopens.take(caller.Thread)
	if isSecondAttempt || e.traits.IsPrivate || caller.Thread == 0 || !s.NeedsPrivateNode(flags) {
		return false
	}
	if time.Since(t.resumed) < 5*reopenWindow { // This may be a second attempt that the last process asked for.
		return false
	}
	t.reopens.add(caller.Thread, true)
	return true
}
