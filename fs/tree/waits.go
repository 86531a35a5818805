package tree

import (
	"maps"
	"runtime"
	"slices"
	"sync"
)

// waits has the reads and the pollers that wait for records. One that waits is only a function
// here. Each partition that has any has one goroutine, which has them called.
type waits struct {
	mu       sync.Mutex // guards the fields below
	groups   map[news]map[waiter]func()
	byWaiter map[waiter]news
	ended    chan struct{} // closed by wakeAll, and then made anew
}

// waiter is one read of a file, or with request 0 its poller.
type waiter struct {
	file    *OpenFile
	request uint64
}

// news is what a follower waits for: a change of its partition, or the end of the streams.
type news struct{ changed, ended <-chan struct{} }

func (n news) hasCome() bool {
	select {
	case <-n.changed:
	case <-n.ended:
	default:
		return false
	}
	return true
}

// next must be called before the read that finds nothing.
func (w *waits) next(changed <-chan struct{}) news {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended == nil {
		w.ended = make(chan struct{})
	}
	return news{changed, w.ended}
}

// add has wake called once, when the news has come. It replaces the waiter's earlier wish.
func (w *waits) add(who waiter, what news, wake func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.groups == nil {
		w.groups, w.byWaiter = map[news]map[waiter]func(){}, map[waiter]news{}
	}
	if w.groups[what] == nil {
		w.groups[what] = map[waiter]func(){}
		go w.await(what)
	}
	// An earlier wish whose news has come is left to be called, or a poller could miss that edge.
	if old, ok := w.byWaiter[who]; ok && !old.hasCome() {
		delete(w.groups[old], who)
	}
	w.groups[what][who], w.byWaiter[who] = wake, what
}

func (w *waits) remove(who waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if what, ok := w.byWaiter[who]; ok {
		delete(w.groups[what], who)
		delete(w.byWaiter, who)
	}
}

func (w *waits) await(what news) {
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

func (w *waits) take(what news) map[waiter]func() {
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

// fewWaiters is how many one goroutine calls in about the time that it takes to wake another.
const fewWaiters = 4

// WakeFollowers serves the reads that a write has just given records to, if they are few. They
// would be served without it, but only once a thread has woken.
func (t *Tree) WakeFollowers() {
	w := &t.waits
	var due news
	w.mu.Lock()
	if len(w.byWaiter) <= fewWaiters {
		for _, what := range w.byWaiter {
			if what.hasCome() {
				due = what
			}
		}
	}
	w.mu.Unlock()
	if due != (news{}) {
		for _, wake := range w.take(due) {
			wake()
		}
	}
}

func (w *waits) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended != nil {
		close(w.ended)
		w.ended = nil
	}
}
