package tree

import (
	"maps"
	"runtime"
	"slices"
	"sync"
)

// waits has the reads and the pollers that are waiting for records. A waiter is only a function to call, and has
// no goroutine of its own. One goroutine waits for each event, and calls the functions of all its waiters.
type waits struct {
	mu       sync.Mutex // mu guards the fields below.
	groups   map[event]map[waiter]func()
	byWaiter map[waiter]event
	ended    chan struct{} // wakeAll closes this, and makes a new one.
}

// waiter is one read of a file, or the file's poller.
type waiter struct {
	file    *OpenFile
	request uint64
}

// pollRequest is the request of a waiter that is a poller.
const pollRequest = 0

// event is what a stream waits for: a change of its partition or topic, or the end of all streams.
type event struct{ changed, ended <-chan struct{} }

func (e event) hasCome() bool {
	select {
	case <-e.changed:
	case <-e.ended:
	default:
		return false
	}
	return true
}

// next returns the event to wait for. It must be called before the read that finds nothing, or an append in between would be missed.
func (w *waits) next(changed <-chan struct{}) event {
	w.mu.Lock()
	defer w.mu.Unlock()
	return event{changed, w.ended}
}

// add has wake called once, when the event has come. It replaces what the waiter was waiting for.
func (w *waits) add(who waiter, what event, wake func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.groups[what] == nil {
		w.groups[what] = map[waiter]func(){}
		go w.await(what)
	}
	// If the earlier event has come already, its call must still be made, or a poller could miss that edge.
	if old, ok := w.byWaiter[who]; ok && !old.hasCome() {
		delete(w.groups[old], who)
	}
	w.groups[what][who] = wake
	w.byWaiter[who] = what
}

func (w *waits) remove(who waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if what, ok := w.byWaiter[who]; ok {
		delete(w.groups[what], who)
		delete(w.byWaiter, who)
	}
}

func (w *waits) await(what event) {
	select {
	case <-what.changed:
	case <-what.ended:
	}
	wakes := slices.Collect(maps.Values(w.take(what)))
	share := max(fewWaiters, len(wakes)/runtime.GOMAXPROCS(0)+1)
	for ; len(wakes) > share; wakes = wakes[share:] {
		go callAll(wakes[:share])
	}
	callAll(wakes)
}

func callAll(wakes []func()) {
	for _, wake := range wakes {
		wake()
	}
}

func (w *waits) take(what event) map[waiter]func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	group := w.groups[what]
	delete(w.groups, what)
	for who := range group {
		if w.byWaiter[who] == what {
			delete(w.byWaiter, who)
		}
	}
	return group
}

// fewWaiters is how many waiters one goroutine can serve in about the time that it takes to wake another goroutine.
const fewWaiters = 4

// WakeFollowers is called after a write. If only a few reads are waiting, it serves them in the writer's goroutine,
// which saves the time that another thread takes to wake.
func (t *Tree) WakeFollowers() {
	w := &t.waits
	var due event
	w.mu.Lock()
	if len(w.byWaiter) <= fewWaiters {
		for _, what := range w.byWaiter {
			if what.hasCome() {
				due = what
			}
		}
	}
	w.mu.Unlock()
	if due != (event{}) {
		for _, wake := range w.take(due) {
			wake()
		}
	}
}

func (w *waits) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.ended)
	w.ended = make(chan struct{})
}
