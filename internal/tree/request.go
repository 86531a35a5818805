package tree

import (
	"context"
	"errors"
	"time"
)

// request is the context of one FUSE request. Any signal to the caller ends it.
type request <-chan struct{}

func (r request) Deadline() (time.Time, bool) { return time.Time{}, false }
func (r request) Done() <-chan struct{}       { return r }
func (r request) Value(any) any               { return nil }

func (r request) Err() error {
	select {
	case <-r:
		return context.Canceled
	default:
		return nil
	}
}

// interruptGrace is how long work goes on after a signal. Programs do not expect
// EINTR from a regular file, so only work that is truly long gives it.
const interruptGrace = 200 * time.Millisecond

// patiently runs work, which must be safe to run again.
func (r request) patiently(work func(context.Context) error) error {
	err := work(r)
	if !errors.Is(err, context.Canceled) {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(interruptGrace, cancel).Stop()
	return work(ctx)
}
