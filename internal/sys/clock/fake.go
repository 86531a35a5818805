package clock

import (
	"crypto/rand"
	"slices"
	"sort"
	"sync"
	"time"
)

// Fake is a Clock that moves only when told to. It is safe for concurrent use.
type Fake struct {
	boot string

	mu     sync.Mutex // guards the fields below
	wall   time.Time
	steady time.Time // what timers go by; Step leaves it alone
	asleep time.Duration
	timers []*fakeTimer // by due time, then by age
}

type fakeTimer struct {
	clock *Fake
	due   time.Time
	run   func()
}

// NewFake returns the clock of a machine that has just booted, standing at now.
func NewFake(now time.Time) *Fake { return &Fake{boot: rand.Text(), wall: now.Round(0)} }

// Clone returns the clock as another process of the same boot has it, with no timers.
func (c *Fake) Clone() *Fake {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Fake{boot: c.boot, wall: c.wall, steady: c.steady, asleep: c.asleep}
}

// Suspend lets time pass with the machine asleep. Timers do not notice.
func (c *Fake) Suspend(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wall = c.wall.Add(d)
	c.asleep = c.asleep + d
}

// Uptime returns how far Advance and Suspend have moved the clock.
func (c *Fake) Uptime() Uptime {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Uptime{Boot: c.boot, SinceBoot: c.steady.Sub(time.Time{}) + c.asleep}
}

// Now returns the wall time.
func (c *Fake) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wall
}

// AfterFunc leaves f for Advance to run, even if d is not positive.
func (c *Fake) AfterFunc(d time.Duration, f func()) Timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &fakeTimer{clock: c, due: c.steady.Add(max(d, 0)), run: f}
	at := sort.Search(len(c.timers), func(i int) bool { return c.timers[i].due.After(t.due) })
	c.timers = slices.Insert(c.timers, at, t)
	return t
}

// Advance moves the clock on by d. It runs each function that falls due, in order and with the clock at
// its due time, including those that they schedule in turn.
func (c *Fake) Advance(d time.Duration) {
	c.mu.Lock()
	end := c.steady.Add(d)
	for len(c.timers) > 0 && !c.timers[0].due.After(end) {
		t := c.timers[0]
		c.timers = slices.Delete(c.timers, 0, 1)
		c.passUntil(t.due)
		c.mu.Unlock()
		t.run()
		c.mu.Lock()
	}
	c.passUntil(end)
	c.mu.Unlock()
}

func (c *Fake) passUntil(steady time.Time) {
	if d := steady.Sub(c.steady); d > 0 {
		c.steady = steady
		c.wall = c.wall.Add(d)
	}
}

// Step moves the wall time either way, as `date -s` would. Timers do not notice.
func (c *Fake) Step(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wall = c.wall.Add(d)
}

func (t *fakeTimer) Stop() bool {
	c := t.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.Index(c.timers, t)
	if at < 0 {
		return false
	}
	c.timers = slices.Delete(c.timers, at, at+1)
	return true
}
