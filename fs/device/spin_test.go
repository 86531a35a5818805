package device

import (
	"testing"
	"time"
)

// spinThrough plays up to 1000 requests that come each period, after others that came each 100 µs.
// It returns how many were spun for, and the streak that must come before the next try.
func spinThrough(period time.Duration, streak int32) (spun int, nextStreak int32) {
	t := newTrials(0, 100*time.Microsecond)
	for spun < 1000 && t.pass(time.Duration(spun)*period) {
		t.requests++
		spun++
	}
	return spun, t.nextStreak(streak)
}

func TestSpinningGoesOnOnlyForACallerThatItSpeedsUp(t *testing.T) {
	var spun int
	streak := int32(minStreak)
	for range 10 {
		spun, streak = spinThrough(100*time.Microsecond, streak)
		if spun != trialRequests {
			t.Fatalf("a caller with its own pace was spun for %d times", spun)
		}
	}
	if streak != maxStreak {
		t.Errorf("the next try comes after %d requests", streak)
	}
	spun, streak = spinThrough(60*time.Microsecond, streak)
	if spun != 1000 || streak != minStreak {
		t.Errorf("a caller that gains was spun for %d times, and the next try comes after %d", spun, streak)
	}
}
