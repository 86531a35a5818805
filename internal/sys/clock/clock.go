// Package clock is time as an interface, so that tests can control it.
package clock

import (
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Clock tells the time and runs functions later.
type Clock interface {
	Now() time.Time
	Uptime() Uptime
	AfterFunc(time.Duration, func()) Timer
}

// Uptime is a reading of a clock that nobody can set. It runs on while the machine sleeps.
type Uptime struct {
	Boot      string // differs from one boot to the next
	SinceBoot time.Duration
}

// Timer is a function that waits to be run.
type Timer interface {
	// Stop reports whether it kept the function from running.
	Stop() bool
}

// System is the machine's clock.
type System struct{}

// Now is time.Now.
func (System) Now() time.Time { return time.Now() }

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // If this fails, a reboot looks like a change of the wall clock.
	return strings.TrimSpace(string(id))
})

// Uptime reads CLOCK_BOOTTIME.
func (System) Uptime() Uptime {
	var since unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &since) // Every supported kernel has that clock.
	return Uptime{Boot: bootID(), SinceBoot: time.Duration(since.Nano())}
}

// AfterFunc is time.AfterFunc.
func (System) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }

// Millis converts milliseconds to a duration. It saturates, because settings
// spell "no limit" as the largest int64.
func Millis(ms int64) time.Duration {
	const most = math.MaxInt64 / int64(time.Millisecond)
	switch {
	case ms > most:
		return math.MaxInt64
	case ms < -most:
		return math.MinInt64
	}
	return time.Duration(ms) * time.Millisecond
}
