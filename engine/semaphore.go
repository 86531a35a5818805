package engine

import "context"

// semaphore is a lock for as many holders as its capacity. Unlike with a mutex, a
// waiter can give up, so it suits work that can take long.
type semaphore chan struct{}

func newMutex() semaphore { return make(semaphore, 1) }

// acquire is lock, unless ctx ends first. It takes a free lock even if ctx has ended.
func (s semaphore) acquire(ctx context.Context) error {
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

func (s semaphore) lock()   { s <- struct{}{} }
func (s semaphore) unlock() { <-s }
