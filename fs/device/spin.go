package device

import (
	"bytes"
	"math/bits"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Waking a thread takes longer than most requests do. So a reader spins, which means that it reads the device
// in a loop instead of sleeping, when all but four of the last 35 requests were prompt and a core is free.
// One shell command makes too few requests for that, and a caller that keeps its own pace is not prompt.
//
// Meanwhile the device is out of the epoll set, or each request would still wake a sleeping reader.
// Then nobody would read the device if the spinner were held up in a slow request. So the spinner
// keeps postponing a timer. If that fires, it wakes a sleeping reader, which puts the device back.
const (
	// leastPatience allows for the caller to wake, which on a virtual machine can take half of that.
	leastPatience = 80 * time.Microsecond
	// The spinner sets the timer timerPeriod ahead, once in each postponeEvery.
	timerPeriod   = time.Millisecond
	postponeEvery = timerPeriod / 4
	// A request that takes longer than slow may let the timer fire.
	slow = timerPeriod - postponeEvery
	// coresRecheck is how often the machine's load is read. One reading is often high even on a quiet machine.
	coresRecheck   = 2 * time.Millisecond
	checksToBeSure = 3
)

// patienceAfter returns how soon the next request must come to be prompt, given how long the last one took
// to serve. A spinner looks for no longer. After a slow request, waking a thread costs too little to matter.
func patienceAfter(serving time.Duration) time.Duration {
	if serving > slow {
		return 0
	}
	return max(leastPatience, serving)
}

// pace has a bit for each of the latest requests, which is set if it was prompt.
type pace uint64

// after returns the pace once another request has come.
func (p pace) after(isPrompt bool) pace {
	if isPrompt {
		return p<<1 | 1
	}
	return p << 1
}

// isBackToBack allows as many late requests as it can, since a busy machine delays several in a row. But one
// in seven must be too many, which is how a shell's echo looks when it keeps its own pace.
func (p pace) isBackToBack() bool {
	const latest, mostLate = 35, 4
	return bits.OnesCount64(uint64(p)&(1<<latest-1)) >= latest-mostLate
}

// noteFound is called when a reader has found requests. If two call it at once, one bit is lost, which does no harm.
func (s *waitSet) noteFound(at time.Duration) {
	s.foundAt.Store(int64(at))
	isPrompt := at < time.Duration(s.promptUntil.Load())
	s.pace.Store(uint64(pace(s.pace.Load()).after(isPrompt)))
}

// spin calls look in a loop, if that is worthwhile now. It reports false if the reader must sleep.
func (w *waiter) spin(look lookFunc) bool {
	began := now()
	until := began + patienceAfter(began-time.Duration(w.foundAt.Load()))
	w.promptUntil.Store(int64(until))
	if !pace(w.pace.Load()).isBackToBack() || !w.hasFreeCore(began) {
		w.stopSpinning()
		return false
	}
	w.changeSpinner(nil, w)
	if w.spinner.Load() != w {
		return false
	}
	w.looking.Store(true)
	w.postponeTimer(began)
	for at := began; at < until; at = now() {
		if look(at > began) {
			w.noteFound(at)
			w.looking.Store(false)
			return true
		}
	}
	w.stopSpinning()
	return false
}

func (w *waiter) stopSpinning() { w.changeSpinner(w, nil) }

// relieveSpinner is called when the timer fires. It ends the spinning if a slow request holds the spinner up.
func (s *waitSet) relieveSpinner() {
	var expirations [8]byte
	_, _ = unix.Read(s.timer, expirations[:]) // The timer fires again only once it has been read.
	spinner := s.spinner.Load()
	if spinner != nil && !spinner.looking.Load() {
		s.changeSpinner(spinner, nil)
	}
}

// changeSpinner makes next the spinner, if old still is. One of the two is nil.
func (s *waitSet) changeSpinner(old, next *waiter) {
	if s.spinner.Load() != old {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.spinner.CompareAndSwap(old, next) {
		return
	}
	if next != nil {
		_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, s.device, nil) // This cannot fail.
		s.setTimer(timerPeriod)
		return
	}
	if err := s.add(s.device); err != nil {
		panic(err) // The kernel is out of memory, and this worker would never hear of another request.
	}
	s.setTimer(0)
}

// setTimer is called with mu held. A period of 0 stops the timer.
func (s *waitSet) setTimer(period time.Duration) {
	every := unix.NsecToTimespec(int64(period))
	_ = unix.TimerfdSettime(s.timer, 0, &unix.ItimerSpec{Interval: every, Value: every}, nil) // This cannot fail.
}

// postponeTimer keeps the timer from waking a sleeping reader, which would compete for a core with
// the requests' caller.
func (w *waiter) postponeTimer(at time.Duration) {
	if at-w.postponedAt < postponeEvery {
		return
	}
	w.postponedAt = at
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spinner.Load() == w {
		w.setTimer(timerPeriod)
	}
}

func (s *waitSet) hasFreeCore(at time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at-s.coresCheckedAt > coresRecheck {
		s.coresCheckedAt = at
		s.crowdedChecks++
		// One thread more than there are cores is allowed, since the kernel still counts one that has just gone to sleep.
		if runnableThreads() <= runtime.NumCPU()+1 {
			s.crowdedChecks = 0
		}
	}
	return runtime.NumCPU() > 1 && s.crowdedChecks < checksToBeSure
}

// runnableThreads returns how many of the machine's threads want a core now, or a large number if
// that is not known. It avoids os.ReadFile, which makes more system calls.
func runnableThreads() int {
	const unknown = 1 << 30
	fd, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unknown
	}
	defer unix.Close(fd)
	// The file reads like "0.10 0.20 0.30 2/345 6789", where 2 threads are runnable.
	var text [128]byte
	size, _ := unix.Read(fd, text[:])
	before, _, _ := bytes.Cut(text[:max(size, 0)], []byte("/"))
	count, err := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	if err != nil {
		return unknown
	}
	return count
}
