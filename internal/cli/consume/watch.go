package consume

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// arrivals tells of new records, by reading a .follow stream. The stream stays open until the process exits.
// That tells unmount to wait for this process, rather than refuse because of its other open files.
type arrivals struct {
	stream *os.File // used only by the goroutine that runs watch
	some   chan struct{}
	ended  chan error
}

func watchArrivals(dir string) (*arrivals, error) {
	stream, err := os.Open(filepath.Join(dir, "@end.follow"))
	if err != nil {
		return nil, err
	}
	a := &arrivals{stream, make(chan struct{}, 1), make(chan error, 1)}
	go func() { a.ended <- a.watch() }()
	return a, nil
}

func (a *arrivals) watch() error {
	buffer := make([]byte, feedBuffer)
	for {
		_, err := a.stream.Read(buffer)
		if errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.EIO) {
			// Keep watching. The next run meets the same error, and reports it.
			old := a.stream
			a.stream, err = os.Open(old.Name())
			_ = old.Close()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		a.wake()
	}
}

func (a *arrivals) wake() {
	select {
	case a.some <- struct{}{}:
	default:
	}
}

// await reports whether to make another run. Unless some are left, it waits for a record or for again, which may be nil.
func (a *arrivals) await(ctx context.Context, someLeft bool, again <-chan time.Time) (bool, error) {
	if someLeft && ctx.Err() == nil && len(a.ended) == 0 {
		return true, nil
	}
	select {
	case <-ctx.Done():
		return false, nil
	case err := <-a.ended:
		return false, err
	case <-again:
		return ctx.Err() == nil, nil
	case <-a.some:
		return ctx.Err() == nil, nil
	}
}
