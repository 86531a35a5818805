package engine

import "context"

// gate is a lock, for as many holders as its capacity, that a waiter can give
// up on. It guards work that can take long.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

func (g gate) enter(ctx context.Context) error {
	select {
	case g <- struct{}{}:
		return nil
	default:
	}
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) wait()  { g <- struct{}{} }
func (g gate) leave() { <-g }
