// Package pool keeps things for reuse. A Pool bounds how many descriptors or mappings stay open, and
// GetBuffer lends memory.
package pool

import (
	"io"
	"sync"

	"topicfs/internal/sys/lru"
)

// Pool closes the least recently used idle things when too many are open. It drops the errors of
// Close, so sync what matters before releasing it.
type Pool struct {
	mu     sync.Mutex // guards open, idle, and every Slot of this pool
	opened sync.Cond  // signalled when some slot's open function returns
	limit  int
	open   int
	idle   lru.List[openSlot] // the slots that are open and have no user
}

// openSlot is a Slot of any type.
type openSlot interface{ take() io.Closer }

// New returns a pool that keeps at most limit things open, unless more are in use.
func New(limit int) *Pool {
	p := &Pool{limit: limit}
	p.opened.L = &p.mu
	return p
}

// unlockAndClose releases the lock, then closes doomed and whatever is idle
// beyond the limit.
func (p *Pool) unlockAndClose(doomed []io.Closer) {
	p.open -= len(doomed)
	for p.open > p.limit && !p.idle.IsEmpty() {
		doomed = append(doomed, p.idle.Oldest().take())
		p.open--
	}
	p.mu.Unlock()
	for _, thing := range doomed {
		_ = thing.Close()
	}
}
