package device

import (
	"slices"
	"testing"
	"time"
)

func TestSpinningIsOnlyForRequestsThatComeBackToBack(t *testing.T) {
	const soon = 20 * time.Microsecond
	run := func(count int, pause time.Duration) []time.Duration {
		return append(slices.Repeat([]time.Duration{soon}, count-1), pause)
	}
	for _, c := range []struct {
		caller  string
		serving time.Duration
		gaps    []time.Duration
		spins   bool
	}{
		{"a loop of writes", soon, run(1, soon), true},
		{"a loop with a hiccup now and then", soon, run(20, time.Millisecond), true},
		{"a loop whose hiccups come in threes", soon, slices.Concat(run(37, time.Millisecond), run(1, time.Millisecond), run(2, time.Millisecond)), true},
		{"10,000 writes a second", soon, run(1, 90*time.Microsecond), false},
		{"1,000 writes a second", soon, run(1, time.Millisecond), false},
		{"one echo after another, with pauses", soon, run(7, time.Millisecond), false},
		{"cat of a large file", 300 * time.Microsecond, run(1, 150*time.Microsecond), true},
		{"a loop of writes that sync", 2 * time.Millisecond, run(1, soon), false},
	} {
		var p pace
		for i, gap := range slices.Repeat(c.gaps, 100) {
			p = p.after(gap < patienceAfter(c.serving))
			if i >= 35 && p.isBackToBack() != c.spins {
				t.Fatalf("%s: spinning is %v at request %d", c.caller, !c.spins, i)
			}
		}
	}
}
