package wait_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"topicfs/internal/sys/wait"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestWakeReachesOnlyThoseWhoAskedBeforeIt(t *testing.T) {
	t.Parallel()
	var w wait.Waker
	w.Wake()
	first, second := w.Next(), w.Next()
	if isClosed(first) {
		t.Fatal("an earlier Wake has closed the channel")
	}
	w.Wake()
	if !isClosed(first) || !isClosed(second) {
		t.Fatal("Wake has left a waiter out")
	}
	if isClosed(w.Next()) {
		t.Fatal("the channel after a Wake is closed")
	}
}

func TestNobodyWaitsAfterEnd(t *testing.T) {
	t.Parallel()
	var w wait.Waker
	before := w.Next()
	w.End()
	if !isClosed(before) || !isClosed(w.Next()) {
		t.Fatal("End has left a channel open")
	}
	w.Wake()
	w.End()
	if !isClosed(w.Next()) {
		t.Fatal("a later Wake has undone End")
	}
}

func TestAcquireFailsOnlyIfItWouldWait(t *testing.T) {
	t.Parallel()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	const holders = 50 // A select that left it to chance would fail for one of so many.
	s := make(wait.Semaphore, holders)
	for range holders {
		if err := s.Acquire(ended); err != nil {
			t.Fatalf("a free lock gives %v", err)
		}
	}
	if err := s.Acquire(ended); !errors.Is(err, context.Canceled) {
		t.Fatalf("a taken lock gives %v", err)
	}
}

func TestAWaiterGetsTheMutexAtItsUnlock(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		mutex := wait.NewMutex()
		mutex.Lock()
		acquired := make(chan error, 1)
		go func() { acquired <- mutex.Acquire(t.Context()) }()
		synctest.Wait()
		if len(acquired) > 0 {
			t.Fatal("the mutex has two holders")
		}
		mutex.Unlock()
		if err := <-acquired; err != nil {
			t.Fatal(err)
		}
	})
}
