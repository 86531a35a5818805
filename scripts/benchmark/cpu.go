package main

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// firstRelease did not poll /dev/fuse, so it shows what polling costs.
const firstRelease = "38986a0"

func (l *lab) startFirstRelease() *daemon {
	o := l.options
	o.source, o.binary = l.mkdir("release"), ""
	l.run("sh", "-c", `git -C "$1" archive "$2" | tar -x -C "$3"`, "sh", l.source, firstRelease, o.source)
	old := newLab(l.ctx, o)
	l.atClose(old.close)
	old.build()
	return old.mount()
}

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

// cpuPerRecord writes evenly spaced lines for two seconds, which takes in two syncs.
func cpuPerRecord(perSecond int) func(*lab) contenders {
	return func(l *lab) contenders {
		count := l.scaled(2 * perSecond)
		round := func(d *daemon) func() float64 {
			return func() float64 {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				check(unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0))
				p, pids := d.newTopic(), d.processes()
				fd := open(p.log(), appending)
				defer closeFile(fd)
				before, began := cpuSeconds(pids), time.Now()
				for i := range count {
					if wait := time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))); wait > 0 {
						_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil) // a signal only makes this write early
					}
					write(fd, l.corpus().line(i))
				}
				used := cpuSeconds(pids) - before
				l.wantFile(p.log(), l.corpus().first(count), 1)
				p.discard()
				return used / float64(count)
			}
		}
		return contenders{topicfs: round(l.mount()), releaseOne: round(l.release())}
	}
}
