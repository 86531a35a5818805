package cli

import (
	"strings"
	"testing"
	"time"
)

func TestBarNeedsATerminalAndALongRun(t *testing.T) {
	for _, test := range []struct {
		terminal bool
		elapsed  time.Duration
		shown    bool
	}{{true, longRun, true}, {true, longRun - 1, false}, {false, time.Hour, false}} {
		var stderr strings.Builder
		p := newProgressBar(&stderr, "working")
		p.wanted = p.wanted || test.terminal
		p.now = func() time.Time { return p.began.Add(test.elapsed) }
		p.set(1, 4)
		p.clear()
		if got := stderr.String(); test.shown && !strings.Contains(got, "25%") || !test.shown && got != "" {
			t.Errorf("%+v printed %q", test, got)
		}
	}
}
