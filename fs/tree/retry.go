package tree

import (
	"context"
	"errors"
	"time"
)

// RetryWhile calls try again for as long as its error shows that the cleaner removed what it was about
// to use, which isOutdated decides. It gives up after 20 more calls, and returns the last error.
func RetryWhile(isOutdated func(error) bool, try func() error) error {
	const mostRetries = 20
	err := try()
	for retries := 0; err != nil && retries < mostRetries && isOutdated(err); retries++ {
		err = try()
	}
	return err
}

// interruptGrace is how long work goes on after a signal. Programs do not expect
// EINTR from a regular file, so only work that is truly long gives it.
const interruptGrace = 200 * time.Millisecond

// WithGrace runs work. If a signal to the caller cancels that, it runs work again with a short
// deadline of its own. So work must be safe to run twice.
func WithGrace(ctx context.Context, work func(context.Context) error) error {
	err := work(ctx)
	if !errors.Is(err, context.Canceled) {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	timer := time.AfterFunc(interruptGrace, cancel)
	defer timer.Stop()
	return work(ctx)
}

// NoWait is a context that has already ended. Given this, the engine does only what is quick, and
// refuses slow work such as indexing a segment.
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
