package vfs

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// YieldEvery is how many bytes of background work to do between calls of Yield. That takes about as long as
// serving one request.
const YieldEvery = 64 << 10

var (
	started = time.Now()
	// Yield does nothing until time.Since(started), in nanoseconds, reaches yieldsResume.
	yieldsResume atomic.Int64
)

// Yield lets a thread that waits for this core have it. The kernel often wakes a caller, or the thread
// that serves it, behind background work, and would leave it there for milliseconds.
func Yield() {
	const busyProgram, rest = 2 * time.Millisecond, 4
	before := time.Since(started)
	if before < time.Duration(yieldsResume.Load()) {
		return
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	// A long absence means that a busy program shares the core. It takes a whole time slice at each yield,
	// which would starve the background work, so stop yielding for a while.
	if away := time.Since(started) - before; away > busyProgram {
		yieldsResume.Store(int64(before + rest*away))
	}
}
