package wait

import (
	"context"
	"sync"
)

// Semaphore is a lock for as many holders as the channel's capacity. Unlike with a mutex, a waiter can give up.
type Semaphore chan struct{}

// NewMutex returns a semaphore for one holder.
func NewMutex() Semaphore { return make(Semaphore, 1) }

// Acquire is like Lock, but fails if ctx ends while it waits. If it need not wait, it succeeds even if ctx has ended.
func (s Semaphore) Acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	default:
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Lock waits for as long as it takes to become a holder.
func (s Semaphore) Lock() { s <- struct{}{} }

// Unlock undoes one Lock, or one successful Acquire.
func (s Semaphore) Unlock() { <-s }

// Waker wakes the goroutines that wait for a change. Its zero value is ready to use.
type Waker struct {
	mu      sync.Mutex
	changed chan struct{} // It is made only when someone asks for it, so a Wake with no waiter allocates nothing.
	ended   bool
}

// Next returns a channel that the next Wake or End closes. Call it before looking for the change, so that none is missed.
func (w *Waker) Next() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
		if w.ended {
			close(w.changed)
		}
	}
	return w.changed
}

// Wake closes the channel that Next has given out.
func (w *Waker) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wakeLocked()
}

// End wakes those who wait, and makes Next return a closed channel from then on.
func (w *Waker) End() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wakeLocked()
	w.ended = true
}

func (w *Waker) wakeLocked() {
	if w.changed != nil && !w.ended {
		close(w.changed)
		w.changed = nil
	}
}
