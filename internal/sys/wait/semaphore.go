package wait

import "context"

// Semaphore is a lock for as many holders as its capacity. Unlike with a mutex, a
// waiter can give up, so it suits work that can take long.
type Semaphore chan struct{}

func NewMutex() Semaphore { return make(Semaphore, 1) }

// Acquire is lock, unless ctx ends first. It takes a free lock even if ctx has ended.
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

func (s Semaphore) Lock()   { s <- struct{}{} }
func (s Semaphore) Unlock() { <-s }
