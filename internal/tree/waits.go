package tree

import "sync"

// waits has the reads and the pollers that wait for records. One that waits is only a function
// here. Each partition that has any has one goroutine, which calls them in turn.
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
	w.mu.Lock()
	group := w.groups[what]
	delete(w.groups, what)
	for who := range group {
		if w.byWaiter[who] == what {
			delete(w.byWaiter, who)
		}
	}
	w.mu.Unlock()
	for _, wake := range group {
		wake()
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
