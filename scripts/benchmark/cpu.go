package main

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// cpuSeconds counts all the threads of these processes, exactly.
func cpuSeconds(pids []int) (seconds float64) {
	for _, pid := range pids {
		const schedulerClock = 2
		var used unix.Timespec
		check(unix.ClockGettime(int32(^pid<<3|schedulerClock), &used))
		seconds += time.Duration(used.Nano()).Seconds()
	}
	return seconds
}

// cpuPerRecord writes evenly spaced lines for two seconds, which includes two syncs. Run it with -against to
// see what a change to the polling of /dev/fuse costs.
func cpuPerRecord(perSecond int) func(*lab) contenders {
	return func(l *lab) contenders {
		count := l.scaled(2 * perSecond)
		d := l.mount()
		return contenders{topicfs: func() float64 {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			check(unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0))
			p := d.newTopic()
			pids := d.processes()
			fd := open(p.log(), appending)
			defer closeFile(fd)
			before := cpuSeconds(pids)
			began := time.Now()
			for i := range count {
				if wait := time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))); wait > 0 {
					_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil) // A signal only makes this write early.
				}
				write(fd, l.corpus().line(i))
			}
			used := cpuSeconds(pids) - before
			l.wantFile(p.log(), l.corpus().first(count), 1)
			p.discard()
			return used / float64(count)
		}}
	}
}
