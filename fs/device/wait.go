package device

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// waitSet is what a connection's readers sleep on: an epoll set of the device and a timer. While
// one reader spins (see spin.go), the device is out of the set and the timer runs.
type waitSet struct {
	device, epoll, timer int // never change

	spinner atomic.Pointer[waiter] // is the reader that spins, or nil; it is changed under mu

	// These say when the latest request was found, and until when the next is prompt, as now tells the time.
	foundAt, promptUntil atomic.Int64
	pace                 atomic.Uint64

	mu             sync.Mutex // guards the epoll set, the timer, and the fields below
	coresCheckedAt time.Duration
	crowdedChecks  int // counts the checks in a row that have found no free core
}

var started = time.Now()

// now reads a monotonic clock, as a number that fits in an atomic.
func now() time.Duration { return time.Since(started) }

func newWaitSet(device int) (*waitSet, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	s := &waitSet{device: device, epoll: epoll, timer: timer}
	if err := s.add(timer); err != nil {
		return nil, err
	}
	return s, s.add(device)
}

// add asks for edge-triggered events, so that each wakes one reader and not all of them in turn.
func (s *waitSet) add(fd int) error {
	return unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(fd)})
}

// waiter is one reader's use of the waitSet. Only that reader changes it.
type waiter struct {
	*waitSet
	looking     atomic.Bool   // means that it spins for a request, and is not serving one
	postponedAt time.Duration // is when it last postponed the timer
}

// lookFunc reads the device, and reports whether it has found requests. wasJustEmpty means that the
// last call found none a moment ago, and that another call will follow without the kernel's prompting.
type lookFunc func(wasJustEmpty bool) bool

// await calls look whenever there may be requests, until it has found some.
func (w *waiter) await(look lookFunc) {
	if !w.spin(look) {
		w.sleep(look)
		w.noteFound(now())
	}
}

func (s *waitSet) sleep(look lookFunc) {
	var events [1]unix.EpollEvent
	for {
		_, err := unix.EpollWait(s.epoll, events[:], -1)
		switch {
		case err != nil: // A signal has interrupted the wait.
		case int(events[0].Fd) == s.timer:
			s.relieveSpinner()
		case look(false):
			return
		}
	}
}
