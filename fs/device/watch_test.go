package device

import (
	"testing"
	"time"
)

// spell plays requests that come each period, after others that came each 100 µs. It returns how many were polled for.
func spell(w *waiter, period time.Duration, requests int) (polled int) {
	w.polled, w.passed, w.trialBegan, w.trialLimit = 0, 0, 0, 100*time.Microsecond*trial*paying/100
	for ; polled < requests && w.pays(time.Duration(polled)*period); polled++ {
		w.polled++
	}
	w.wanted.Store(w.nextWanted(polled < requests))
	return polled
}

func TestPollingGoesOnOnlyForACallerThatItSpeedsUp(t *testing.T) {
	w := &waiter{watch: new(watch)}
	w.wanted.Store(briefRequests)
	for range 10 {
		if got := spell(w, 100*time.Microsecond, 1000); got != trial {
			t.Fatalf("a caller with its own pace was polled for %d times", got)
		}
	}
	if got := w.wanted.Load(); got != mostBriefRequests {
		t.Errorf("the next try comes after %d requests", got)
	}
	if got := spell(w, 60*time.Microsecond, 1000); got != 1000 || w.wanted.Load() != briefRequests {
		t.Errorf("a caller that gains was polled for %d times, and the next try comes after %d", got, w.wanted.Load())
	}
}
