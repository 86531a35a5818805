// Package pool bounds how many things, such as descriptors and mappings, stay
// open. It drops the errors of Close, so sync what matters before releasing it.
package pool

import (
	"io"
	"sync"
)

// Pool closes the least recently used idle things when too many are open.
type Pool struct {
	mu     sync.Mutex // guards open, idle, and every Slot of this pool
	opened sync.Cond  // signalled when some slot's open function returns
	limit  int
	open   int
	idle   link // a ring; idle.next is the least recently used
}

// link is a slot's place in the ring of idle slots. It is part of the slot, so that using an open slot
// allocates nothing.
type link struct {
	prev, next *link
	slot       interface{ take() io.Closer }
}

// New returns a pool that keeps at most limit things open, unless more are in use.
func New(limit int) *Pool {
	p := &Pool{limit: limit}
	p.opened.L = &p.mu
	p.idle.prev, p.idle.next = &p.idle, &p.idle
	return p
}

func (p *Pool) pushIdle(l *link) {
	l.prev, l.next = p.idle.prev, &p.idle
	l.prev.next, l.next.prev = l, l
}

func (l *link) remove() {
	if l.next != nil {
		l.prev.next, l.next.prev = l.next, l.prev
		l.prev, l.next = nil, nil
	}
}

// unlockAndClose releases the lock, then closes doomed and whatever is idle
// beyond the limit.
func (p *Pool) unlockAndClose(doomed []io.Closer) {
	p.open -= len(doomed)
	for ; p.open > p.limit && p.idle.next != &p.idle; p.open-- {
		doomed = append(doomed, p.idle.next.slot.take())
	}
	p.mu.Unlock()
	for _, thing := range doomed {
		_ = thing.Close()
	}
}
