package device

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lazyContext is a context that can be cancelled, and whose zero value is ready for use. Few
// requests ever wait, so it allocates nothing until someone asks for its channel.
type lazyContext struct {
	isCancelled atomic.Bool

	mu          sync.Mutex // guards the fields below, which are nil until they are needed
	inner       context.Context
	cancelInner context.CancelFunc
}

func (c *lazyContext) made() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil {
		c.inner, c.cancelInner = context.WithCancel(context.Background())
	}
	return c.inner
}

func (c *lazyContext) cancel() {
	c.made()
	c.isCancelled.Store(true) // This comes first, so that whoever sees the channel closed gets an error.
	c.cancelInner()
}

func (c *lazyContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *lazyContext) Done() <-chan struct{}       { return c.made().Done() }

// Value lets package context find the inner context, so that one derived from this needs no goroutine.
func (c *lazyContext) Value(key any) any { return c.made().Value(key) }

func (c *lazyContext) Err() error {
	if c.isCancelled.Load() {
		return context.Canceled
	}
	return nil
}
