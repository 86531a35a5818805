package clock

import (
	"testing"
	"time"
)

func TestNoNumberOfStepsMakesADateOlder(t *testing.T) {
	c := NewFake(time.UnixMilli(1_700_000_000_000))
	written := c.Now().UnixMilli()
	steps, _ := Steps{}.Observe(written, c.Uptime())
	for i := range 3 * keptSettings {
		c.Advance(time.Minute)
		c.Step(time.Duration(i%7-2) * time.Hour)
		now := c.Now().UnixMilli()
		steps, _ = steps.Observe(now, c.Uptime())
		if age, passed := now-written-steps.SkippedSince(written), c.Uptime().SinceBoot.Milliseconds(); age > passed {
			t.Fatalf("after %d steps and %d ms the date is %d ms old", i+1, passed, age)
		}
	}
	if len(steps.Earlier) > keptSettings {
		t.Errorf("%d settings are kept", len(steps.Earlier))
	}
}

func TestTheSystemClockHasNoStepsOfItsOwn(t *testing.T) {
	var c System
	steps, _ := Steps{}.Observe(c.Now().UnixMilli(), c.Uptime())
	if again, changed := steps.Observe(c.Now().UnixMilli(), c.Uptime()); changed || again.Boot == "" {
		t.Errorf("%+v became %+v", steps, again)
	}
}
