package device

import (
	"bytes"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Listeners sleep in epoll. But waking a thread takes longer than most requests do, so while
// requests come back to back, and a core is free, one listener polls the device instead. The device
// is then out of the epoll set, or each request would still wake a sleeper. In its place the poller
// keeps putting a timer off. If it is held up in a slow request, that wakes a sleeper, who puts the device back.
const (
	// On a virtual machine, the caller alone can take half of this to wake.
	pollFor = 200 * time.Microsecond
	// A request is brief if it is served, and the next has come, within this time.
	brief = 600 * time.Microsecond
	// Polling starts after this many brief requests in a row, which is more than one command makes.
	briefRequests = 8
	// Polling goes on while it pays: each trial of this many requests must take at most paying percent of the
	// time that they took without. A caller that keeps its own pace gains nothing, so it burns no core.
	trial, paying = 16, 85
	// A spell of polling that passes no trial, or fails one of its first worthwhile, doubles briefRequests,
	// up to mostBriefRequests. A quiet time resets it.
	worthwhile, mostBriefRequests = 12, 1024
	quiet                         = 20 * time.Millisecond
	tick                          = 500 * time.Microsecond
	// coresRecheck is how long it is taken to hold that a core is free, or that none is.
	coresRecheck = 2 * time.Millisecond
)

// watch is how a connection's listeners wait for requests. The descriptors never change.
type watch struct {
	device, epoll, timer int
	alarm                int // an eventfd, which rings when the connection ends

	poller  atomic.Pointer[waiter] // set under mu
	looking atomic.Bool            // the poller is not serving a request
	found   atomic.Int64           // when the latest request was found, on the clock of now
	streak  atomic.Int32           // of brief requests
	lasted  atomic.Int64           // how long that took
	wanted  atomic.Int32           // the streak that starts the polling

	mu         sync.Mutex // guards the epoll set, the timer, and the fields below
	checked    time.Duration
	coreIsFree bool
}

var started = time.Now()

func now() time.Duration { return time.Since(started) }

func newWatch(device int) (*watch, error) {
	w := &watch{device: device}
	w.wanted.Store(briefRequests)
	var errs [6]error
	w.epoll, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	w.alarm, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	w.timer, errs[2] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	// Edge-triggered, so that an event wakes one listener and not each in turn.
	errs[3], errs[4], errs[5] = w.add(device, unix.EPOLLET), w.add(w.timer, unix.EPOLLET), w.add(w.alarm, 0)
	return w, errors.Join(errs[:]...)
}

func (w *watch) add(fd int, flags uint32) error {
	return unix.EpollCtl(w.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | flags, Fd: int32(fd)})
}

func (w *watch) wakeAll() { _, _ = unix.Write(w.alarm, native.AppendUint64(nil, 1)) }

func (w *watch) close() error {
	return errors.Join(unix.Close(w.epoll), unix.Close(w.alarm), unix.Close(w.timer))
}

// changePoller makes next the poller, if old is. Either may be nil.
func (w *watch) changePoller(old, next *waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.poller.CompareAndSwap(old, next) {
		return
	}
	var period time.Duration
	if next != nil {
		period = tick
		_ = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_DEL, w.device, nil) // cannot fail
	} else if err := w.add(w.device, unix.EPOLLET); err != nil {
		panic(err) // the kernel is out of memory, and nobody would hear of another request
	}
	w.endStreak()
	w.setTimer(period)
}

func (w *watch) endStreak() {
	w.streak.Store(0)
	w.lasted.Store(0)
}

// setTimer is called with mu held. A period of 0 stops the timer.
func (w *watch) setTimer(period time.Duration) {
	every := unix.NsecToTimespec(int64(period))
	_ = unix.TimerfdSettime(w.timer, 0, &unix.ItimerSpec{Interval: every, Value: every}, nil) // cannot fail
}

// putTimerOff spares the sleeper its wake-ups, which would take the caller's core.
func (w *waiter) putTimerOff(at time.Duration) {
	if at-w.putOffAt < tick/2 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.putOffAt = at; w.poller.Load() == w {
		w.setTimer(tick)
	}
}

func (w *watch) hasFreeCore(at time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if at-w.checked > coresRecheck {
		// One more is allowed for, since the kernel goes on counting a thread that has just gone to sleep.
		w.checked, w.coreIsFree = at, runtime.NumCPU() > 1 && runnable() <= runtime.NumCPU()+1
	}
	return w.coreIsFree
}

// waiter is one listener's use of a watch. It belongs to that goroutine.
type waiter struct {
	*watch
	// These are of this spell of polling.
	polled, passed         int // requests in this trial, and trials
	trialBegan, trialLimit time.Duration
	putOffAt               time.Duration
}

// await calls look whenever there may be requests, until that returns true.
func (w *waiter) await(look func() bool) {
	if w.poll(look) {
		return
	}
	for event := make([]unix.EpollEvent, 1); ; {
		if _, err := unix.EpollWait(w.epoll, event, -1); err != nil { // a signal
			continue
		}
		if int(event[0].Fd) == w.timer {
			w.checkOnPoller()
		} else if look() {
			break
		}
	}
	at := int64(now())
	if gap := time.Duration(at - w.found.Swap(at)); gap < brief {
		w.streak.Add(1)
		w.lasted.Add(int64(gap))
	} else if w.endStreak(); gap > quiet {
		w.wanted.Store(briefRequests)
	}
}

// poll reports false if it is time to sleep.
func (w *waiter) poll(look func() bool) bool {
	began := now()
	if streak := w.streak.Load(); streak >= w.wanted.Load() && w.poller.Load() == nil && w.hasFreeCore(began) {
		w.polled, w.passed, w.trialBegan = 0, 0, began
		w.trialLimit = time.Duration(w.lasted.Load()/int64(streak)) * trial * paying / 100
		w.changePoller(nil, w)
	}
	if w.poller.Load() != w {
		return false
	}
	w.looking.Store(true)
	isBusy := began-time.Duration(w.found.Load()) < brief && w.hasFreeCore(began)
	hasFailed := isBusy && !w.pays(began)
	if isBusy && !hasFailed {
		w.putTimerOff(began)
		for at := began; at-began < pollFor; at = now() {
			if look() {
				w.found.Store(int64(at))
				w.looking.Store(false)
				w.polled++
				return true
			}
		}
	}
	w.wanted.Store(w.nextWanted(hasFailed))
	w.stopPolling()
	return false
}

// nextWanted learns from a spell that has ended, by a trial that failed or for another reason.
func (w *waiter) nextWanted(hasFailed bool) int32 {
	switch {
	case w.passed >= worthwhile:
		return briefRequests
	case w.passed > 0 && !hasFailed:
		return max(w.wanted.Load()/2, briefRequests)
	}
	return min(2*w.wanted.Load(), mostBriefRequests)
}

// pays reports false if a trial has just failed.
func (w *waiter) pays(at time.Duration) bool {
	if w.polled < trial {
		return true
	} else if at-w.trialBegan > w.trialLimit {
		return false
	}
	w.polled, w.passed, w.trialBegan = 0, w.passed+1, at
	return true
}

func (w *waiter) stopPolling() { w.changePoller(w, nil) }

func (w *watch) checkOnPoller() {
	var ticks [8]byte
	_, _ = unix.Read(w.timer, ticks[:]) // this starts the next
	if poller := w.poller.Load(); poller != nil && !w.looking.Load() && now()-time.Duration(w.found.Load()) > brief {
		w.changePoller(poller, nil)
	}
}

// runnable returns how many of the machine's threads want a core now, or a large number if that is not known.
func runnable() int {
	const unknown = 1 << 30
	fd, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unknown
	}
	defer unix.Close(fd)
	var text [128]byte // such as "0.10 0.20 0.30 2/345 6789"
	size, _ := unix.Read(fd, text[:])
	before, _, _ := bytes.Cut(text[:max(size, 0)], []byte("/"))
	count, err := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	if err != nil {
		return unknown
	}
	return count
}
