package keeper

import (
	"slices"
	"testing"
	"time"
)

func TestKeeperGivesUpOnlyAfterEnoughTriesAndEnoughTime(t *testing.T) {
	for _, c := range []struct {
		tries string // has an x for each worker that could not start, and an r for each that a request killed
		each  time.Duration
		want  bool
	}{
		{"xxxxx", time.Second, true},
		{"xxxx", time.Minute, false},
		{"xxxxxxxxxx", time.Millisecond, false},
		{"xxxxrxxxx", time.Second, false},
		{"rrrrrrrrrr", time.Second, false},
		{"rxxxxx", time.Second, true},
	} {
		var now time.Time
		failures := failedStarts{since: now}
		for _, try := range c.tries {
			now = now.Add(c.each)
			failures.add(now, try == 'r')
		}
		if got := failures.areTooMany(now); got != c.want {
			t.Errorf("after %s, at %v each, giving up is %t", c.tries, c.each, got)
		}
	}
}

func TestPauseGrowsOnlyWhileWorkersKeepFailing(t *testing.T) {
	var b backoff
	var got []int64
	for _, outcome := range "xxxxxxxxxx.xx" {
		got = append(got, b.next(outcome == 'x').Milliseconds())
	}
	if want := []int64{0, 1, 3, 7, 15, 31, 63, 127, 250, 250, 0, 0, 1}; !slices.Equal(got, want) {
		t.Errorf("the pauses are %v ms, want %v", got, want)
	}
}
