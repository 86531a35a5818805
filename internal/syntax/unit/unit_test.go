package unit

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestMillis(t *testing.T) {
	check(t, Millis,
		map[string]int64{
			"0s": 0, "5ms": 5, "010s": 10000, "2h30m": 9000000, "2h 30m": 9000000, "7 d": 604800000, "1w": 604800000,
			"1.5h": 5400000, "1.005s": 1005, "1.9ms": 1, "9223372036854775807ms": math.MaxInt64,
		},
		"", "5", "s", "-5s", "+5s", "1M", "1y", "2h30", "1e3s", "1.s", "9223372036854775807ms1ms", strings.Repeat("1s", 51))
}

func TestBytes(t *testing.T) {
	check(t, Bytes,
		map[string]int64{"7B": 7, "1k": 1024, "1KB": 1000, "64MiB": 64 << 20, "64 mib": 64 << 20, "1.5G": 3 << 29, "2TiB": 2 << 40},
		"", "5", "MiB", "-1k", "5d", "8388608TiB")
}

func TestInterval(t *testing.T) {
	check(t, Interval,
		map[string]time.Duration{
			"500us": 500 * time.Microsecond, "+5m": 5 * time.Minute, "-1s": -time.Second, ".5h": 30 * time.Minute, "0": 0,
			"2h30m": 150 * time.Minute, "7d": 7 * 24 * time.Hour, "65535d": 65535 * 24 * time.Hour,
			"1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "1d 12h": 36 * time.Hour, "1w": 7 * 24 * time.Hour, "106751d": 106751 * 24 * time.Hour,
		},
		"", "5", "d", "-1d", "106752d", "1y", "1d12")
}

func check[T ~int64](t *testing.T, parse func(string) (T, bool), good map[string]T, bad ...string) {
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
