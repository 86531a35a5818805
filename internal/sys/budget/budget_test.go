package budget

import (
	"testing"
	"time"

	"topicfs/internal/sys/clock"
)

func TestTheOldestAndTheIdleAreDropped(t *testing.T) {
	now, dropped := clock.NewFake(time.Unix(0, 0)), ""
	b, items := New(10, 20, now), map[rune]*Item{}
	for _, name := range "abcde" {
		items[name] = &Item{Drop: func() { dropped += string(name) }}
	}
	want := func(names string) {
		t.Helper()
		if dropped != names {
			t.Fatalf("dropped %q, want %q", dropped, names)
		}
	}
	b.Keep(items['a'], 4)
	b.Keep(items['b'], 4)
	b.Keep(items['a'], 6)
	want("")
	b.Keep(items['c'], 1)
	want("b")
	b.Withdraw(items['a'])
	b.Keep(items['d'], 99)
	want("bc")

	now.Advance(idlePeriod)
	b.Keep(items['d'], 1)
	b.Keep(items['e'], 1)
	now.Advance(idlePeriod)
	b.Touch(items['e'])
	b.Touch(items['b'])
	now.Advance(idlePeriod)
	want("bcd")
	b.Clear()
	want("bcde")
}

func TestItemsUsedInTurnSettleUnderTheLargerLimit(t *testing.T) {
	now, drops := clock.NewFake(time.Unix(0, 0)), 0
	b, items := New(10, 100, now), make([]Item, 5)
	round := func() int {
		drops = 0
		for i := range items {
			items[i].Drop = func() { drops++ }
			b.Keep(&items[i], 8)
		}
		return drops
	}
	for i, want := range []int{4, 0, 0} {
		if got := round(); got != want {
			t.Fatalf("round %d dropped %d, want %d", i, got, want)
		}
	}
	now.Advance(2 * idlePeriod)
	if drops != len(items) || round() != 4 {
		t.Errorf("items that have been idle do not start anew")
	}
}
