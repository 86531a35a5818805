package settings

import (
	"math"
	"strings"
	"testing"
)

func TestMillis(t *testing.T) {
	checkAmounts(t, ParseMillis,
		map[string]int64{
			"0s": 0, "5ms": 5, "010s": 10000, "2h30m": 9000000, "2h 30m": 9000000, "7 d": 604800000, "1w": 604800000,
			"1.5h": 5400000, "1.005s": 1005, "1.9ms": 1, "9223372036854775807ms": math.MaxInt64,
			"1d 12h": 129600000, "10 Minutes": 600000, "1 day 2hrs": 93600000,
		},
		"", "5", "s", "-5s", "+5s", "1M", "1y", "1 month", "2h30", "1e3s", "1.s", "9223372036854775807ms1ms", strings.Repeat("1s", 51))
}

func TestBytes(t *testing.T) {
	checkAmounts(t, ParseBytes,
		map[string]int64{"7B": 7, "1k": 1024, "1KB": 1000, "64MiB": 64 << 20, "64 mib": 64 << 20, "1.5G": 3 << 29, "2TiB": 2 << 40},
		"", "5", "MiB", "-1k", "5d", "8388608TiB")
}

func checkAmounts(t *testing.T, parse func(string) (int64, bool), good map[string]int64, bad ...string) {
	t.Helper()
	for s, want := range good {
		if got, ok := parse(s); !ok || got != want {
			t.Errorf("%q gave %d, %v; want %d", s, got, ok, want)
		}
	}
	for _, s := range bad {
		if got, ok := parse(s); ok {
			t.Errorf("%q was taken for %d", s, got)
		}
	}
}
