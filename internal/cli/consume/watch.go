package consume

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/syntax/name"
)

// arrivals tells of new records, by reading a topic's .changes, or else a .follow stream. The stream stays open until the process exits.
// That tells unmount to wait for this process, rather than refuse because of its other open files.
type arrivals struct {
	stream *os.File // used only by the goroutine that runs watch
	some   chan struct{}
	ended  chan error

	mu sync.Mutex // guards the fields below
	// numbers has the partitions that have changed since the last call of take. inAny means that any may have.
	numbers map[int]bool
	inAny   bool
}

func watchArrivals(dir string) (*arrivals, error) {
	stream, err := os.Open(filepath.Join(dir, name.Changes))
	if errors.Is(err, fs.ErrNotExist) { // A partition has none, nor has a cluster's topic.
		stream, err = os.Open(filepath.Join(dir, "@end.follow"))
	}
	if err != nil {
		return nil, err
	}
	a := &arrivals{stream: stream, some: make(chan struct{}, 1), ended: make(chan error, 1), numbers: map[int]bool{}, inAny: true}
	go func() { a.ended <- a.watch() }()
	return a, nil
}

func (a *arrivals) watch() error {
	buffer := make([]byte, feedBuffer)
	namesPartitions := filepath.Base(a.stream.Name()) == name.Changes
	for {
		size, err := a.stream.Read(buffer)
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
		if lines, isWhole := bytes.CutSuffix(buffer[:size], []byte("\n")); namesPartitions && isWhole {
			a.note(strings.Split(string(lines), "\n"))
		} else {
			a.noteAny()
		}
	}
}

// note takes lines of .changes. One that is no number stands for all partitions.
func (a *arrivals) note(lines []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, line := range lines {
		if number, err := strconv.Atoi(line); err == nil {
			a.numbers[number] = true
		} else {
			a.inAny = true
		}
	}
	a.wake()
}

func (a *arrivals) noteAny() { a.note([]string{"*"}) }

// take returns the directories of the topic's partitions that may have changed since the last call.
func (a *arrivals) take(topic string) ([]string, error) {
	a.mu.Lock()
	numbers, inAny := a.numbers, a.inAny
	a.numbers, a.inAny = map[int]bool{}, false
	a.mu.Unlock()
	if inAny {
		return partitionsOf(topic)
	}
	return dirsOf(topic, slices.Collect(maps.Keys(numbers))), nil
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
