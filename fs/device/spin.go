package device

import (
	"bytes"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Waking a thread takes longer than most requests do. So while requests come back to back, and a
// core is free, one reader spins: it reads the device in a loop instead of sleeping.
//
// Meanwhile the device is out of the epoll set, or each request would still wake a sleeping reader.
// Then nobody would read the device if the spinner were held up in a slow request. So the spinner
// keeps postponing a timer. If that fires, it wakes a sleeping reader, which puts the device back.
//
// Spinning burns a core, and gains nothing for a caller that keeps its own pace. So it goes on
// only for as long as trials show that it makes the requests come faster.
const (
	// spinFor is how long a spinner looks for the next request. On a virtual machine, the caller
	// can take half of that just to wake.
	spinFor = 200 * time.Microsecond
	// A request is brief if it is served, and the next has come, within this time.
	brief = 600 * time.Microsecond
	// timerPeriod is how far ahead the spinner sets the timer.
	timerPeriod = 500 * time.Microsecond

	// Spinning starts after a streak of minStreak brief requests, which is more than one shell
	// command makes. Each time that it does not pay, the streak must be twice as long, up to maxStreak.
	minStreak = 8
	maxStreak = 1024
	// After a pause of this length, a streak of minStreak is enough again.
	quiet = 20 * time.Millisecond

	// A trial is trialRequests requests. It passes if they take at most trialPercent of the time
	// that as many took without spinning.
	trialRequests = 16
	trialPercent  = 85
	// Spinning has paid if it passed this many trials, however it then ended.
	trialsToPay = 12

	// coresRecheck is how often the machine's load is read.
	coresRecheck = 2 * time.Millisecond
)

// trials measures whether one stretch of spinning makes requests come faster.
type trials struct {
	limit    time.Duration // is the longest that a trial may take
	began    time.Duration // is when the current trial began
	requests int           // counts the requests of the current trial
	passed   int
	failed   bool
}

// newTrials takes the time that a request took without spinning.
func newTrials(at, perRequest time.Duration) trials {
	return trials{began: at, limit: perRequest * trialRequests * trialPercent / 100}
}

// pass judges the current trial if it is complete, and reports whether spinning may go on.
func (t *trials) pass(at time.Duration) bool {
	if t.requests < trialRequests {
		return true
	}
	if at-t.began > t.limit {
		t.failed = true
		return false
	}
	t.passed++
	t.began = at
	t.requests = 0
	return true
}

// nextStreak returns the streak to wait for before spinning again, given the one that led to these trials.
func (t *trials) nextStreak(last int32) int32 {
	switch {
	case t.passed >= trialsToPay:
		return minStreak
	case t.passed > 0 && !t.failed:
		return max(last/2, minStreak)
	}
	return min(2*last, maxStreak)
}

// countStreak notes a request that was found after sleeping.
func (s *waitSet) countStreak(at time.Duration) {
	gap := at - time.Duration(s.foundAt.Swap(int64(at)))
	if gap < brief {
		s.streak.Add(1)
		s.streakLasted.Add(int64(gap))
		return
	}
	s.endStreak()
	if gap > quiet {
		s.streakWanted.Store(minStreak)
	}
}

func (s *waitSet) endStreak() {
	s.streak.Store(0)
	s.streakLasted.Store(0)
}

// isBusy reports whether the latest request was found only a moment ago.
func (s *waitSet) isBusy(at time.Duration) bool { return at-time.Duration(s.foundAt.Load()) < brief }

// spin calls look in a loop, if that is worthwhile now. It reports false if the reader must sleep.
func (w *waiter) spin(look func() bool) bool {
	began := now()
	streak := w.streak.Load()
	if streak >= w.streakWanted.Load() && w.spinner.Load() == nil && w.hasFreeCore(began) {
		w.trials = newTrials(began, time.Duration(w.streakLasted.Load()/int64(streak)))
		w.changeSpinner(nil, w)
	}
	if w.spinner.Load() != w {
		return false
	}
	w.looking.Store(true)
	if w.isBusy(began) && w.hasFreeCore(began) && w.trials.pass(began) {
		w.postponeTimer(began)
		for at := began; at-began < spinFor; at = now() {
			if look() {
				w.foundAt.Store(int64(at))
				w.looking.Store(false)
				w.trials.requests++
				return true
			}
		}
	}
	w.streakWanted.Store(w.trials.nextStreak(w.streakWanted.Load()))
	w.stopSpinning()
	return false
}

func (w *waiter) stopSpinning() { w.changeSpinner(w, nil) }

// relieveSpinner is called when the timer fires. It ends the spinning if a slow request holds the spinner up.
func (s *waitSet) relieveSpinner() {
	var expirations [8]byte
	_, _ = unix.Read(s.timer, expirations[:]) // The timer fires again only once it has been read.
	spinner := s.spinner.Load()
	if spinner != nil && !s.looking.Load() && !s.isBusy(now()) {
		s.changeSpinner(spinner, nil)
	}
}

// changeSpinner makes next the spinner, if old still is. One of the two is nil.
func (s *waitSet) changeSpinner(old, next *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.spinner.CompareAndSwap(old, next) {
		return
	}
	s.endStreak()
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
// the requests' caller. It makes the system call only twice in each period.
func (w *waiter) postponeTimer(at time.Duration) {
	if at-w.postponedAt < timerPeriod/2 {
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
		// One thread more than there are cores is allowed, since the kernel still counts one that has just gone to sleep.
		s.coreIsFree = runtime.NumCPU() > 1 && runnableThreads() <= runtime.NumCPU()+1
	}
	return s.coreIsFree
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
