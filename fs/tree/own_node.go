package tree

import (
	"maps"
	"sync"
	"syscall"
	"time"
)

// The kernel holds a node's lock through each append and each fsync. So a file that waits for the disk on
// log's shared node holds up every other writer, and writers that sync could never share a sync. Such a file
// gets a node of its own. A look-up does not say what it is for, so the open fails with ESTALE, upon
// which the kernel looks the name up again and opens that. It does so only once for each call.

const (
	// slowSyncBytes is how much must be unsynced for a sync to be worth keeping from the writers.
	slowSyncBytes = 1 << 20
	// retryWindow is how long after the ESTALE a thread's look-ups are taken to be the kernel's retry.
	retryWindow = time.Second
)

// retries has the threads whose open the kernel is making again.
type retries struct {
	mu      sync.Mutex
	threads map[uint32]retry
}

type retry struct {
	since    time.Time
	wantsOwn bool
}

func (r *retries) add(thread uint32, wantsOwn bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.threads == nil {
		r.threads = map[uint32]retry{}
	} else if len(r.threads) > 1000 { // those that were killed, or were not opening
		maps.DeleteFunc(r.threads, func(_ uint32, old retry) bool { return time.Since(old.since) > time.Minute })
	}
	r.threads[thread] = retry{time.Now(), wantsOwn}
}

// take reports whether the thread's open may be a retry already.
func (r *retries) take(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, found := r.threads[thread]
	delete(r.threads, thread)
	return found
}

func (r *retries) wantsOwn(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := r.threads[thread]
	return found.wantsOwn && time.Since(found.since) < retryWindow
}

// IsAside reports whether the entry is one open file's own log, and so must not take the name from the shared one.
func (e *Entry) IsAside() bool {
	f, ok := e.node.(*viewFile)
	return ok && f.isLog && f.thread != 0
}

func (f *viewFile) syncsEachWrite(flags Flags) bool {
	return f.isLog && flags.writes() && (flags.has(syscall.O_DSYNC) || f.p.Settings().FlushMs == 0)
}

// sendAside reports whether an open must fail, so as to come back with a node of its own.
func (t *Tree) sendAside(caller Caller, e *Entry, flags Flags) bool {
	f, ok := e.node.(*viewFile)
	if !ok || !f.isLog || t.retries.take(caller.Thread) || e.IsAside() || caller.Thread == 0 || t.backend.IsRemote() {
		return false
	}
	// A lone writer stays, so that watchers hear of its writes from the kernel, at once.
	aside := e.syncingFiles.Load() > 0 && f.syncsEachWrite(flags)
	if isSyncCommand := !flags.writes() && flags.has(syscall.O_NONBLOCK); isSyncCommand { // that is how sync(1) opens a file
		aside = f.p.Meters().UnsyncedBytes >= slowSyncBytes
	}
	// Just after a restart, this may be a retry that the last process asked for.
	if aside = aside && !(t.resumed && time.Since(t.started) < 5*retryWindow) && (!flags.writes() || t.canNudge(e)); aside {
		t.retries.add(caller.Thread, true)
	}
	return aside
}

// canNudge reports whether the entry's watchers would hear of a write through another node.
func (t *Tree) canNudge(e *Entry) bool {
	return t.watchers.nudger != nil && (t.owner.uid == 0 || t.rightsOf(e).uid == t.owner.uid)
}
