package clock

import (
	"math"
	"slices"
	"testing"
	"time"
)

var epoch = time.Unix(1700000000, 0)

func TestMillisSaturates(t *testing.T) {
	for ms, want := range map[int64]time.Duration{
		0:              0,
		1500:           1500 * time.Millisecond,
		-1:             -time.Millisecond,
		9223372036854:  9223372036854000000,
		9223372036855:  math.MaxInt64,
		-9223372036855: math.MinInt64,
		math.MaxInt64:  math.MaxInt64,
		math.MinInt64:  math.MinInt64,
	} {
		if got := Millis(ms); got != want {
			t.Errorf("Millis(%d) = %d, want %d", ms, got, want)
		}
	}
}

func TestAdvanceRunsDueFunctionsInOrder(t *testing.T) {
	c := NewFake(epoch)
	var ran []string
	note := func(name string) func() {
		return func() { ran = append(ran, name+" "+c.Now().Sub(epoch).String()) }
	}
	c.AfterFunc(5*time.Second, note("last"))
	c.AfterFunc(time.Second, note("first"))
	c.AfterFunc(time.Second, note("second"))
	c.AfterFunc(2*time.Second, func() { c.AfterFunc(time.Second, note("nested")) })
	c.AfterFunc(-time.Second, note("overdue"))
	c.AfterFunc(6*time.Second, note("not due"))
	c.Advance(5 * time.Second)
	if want := []string{"overdue 0s", "first 1s", "second 1s", "nested 3s", "last 5s"}; !slices.Equal(ran, want) {
		t.Errorf("ran %q, want %q", ran, want)
	}
}

func TestStop(t *testing.T) {
	c := NewFake(epoch)
	stopped := c.AfterFunc(time.Second, func() { t.Error("a stopped timer ran") })
	fired := c.AfterFunc(time.Second, func() {})
	if first, second := stopped.Stop(), stopped.Stop(); !first || second {
		t.Errorf("Stop twice gave %v, %v", first, second)
	}
	c.Advance(time.Hour)
	if fired.Stop() {
		t.Error("stopped a timer that had run")
	}
	if !c.AfterFunc(math.MaxInt64, func() {}).Stop() {
		t.Error("could not stop the farthest timer")
	}
}

func TestStepLeavesTimersAlone(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		c := NewFake(epoch)
		ran := false
		c.AfterFunc(2*time.Second, func() { ran = true })
		c.Step(step)
		c.Advance(time.Second)
		c.AfterFunc(math.MaxInt64, func() { t.Error("the farthest timer overflowed") })
		early := ran
		c.Advance(time.Second)
		if moved := c.Now().Sub(epoch); early || !ran || moved != step+2*time.Second {
			t.Errorf("step %v: ran early %v, ran %v, moved %v", step, early, ran, moved)
		}
	}
}

func TestSystem(t *testing.T) {
	var c Clock = System{}
	before, fired := c.Now(), make(chan time.Time)
	timer := c.AfterFunc(time.Millisecond, func() { fired <- c.Now() })
	if waited := (<-fired).Sub(before); waited < time.Millisecond || timer.Stop() {
		t.Errorf("the timer ran after %v, or could be stopped afterwards", waited)
	}
}
