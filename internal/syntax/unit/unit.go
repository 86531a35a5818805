// Package unit parses amounts with units, such as 2h30m and 64MiB, exactly.
package unit

import (
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// maxLength keeps the arithmetic cheap; no int64 needs more characters.
const maxLength = 100

var (
	term = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([A-Za-z]+) *`)

	// Case matters here, so that 1M is not taken for a minute by one who meant a month.
	millisIn = map[string]int64{"ms": 1, "s": 1e3, "m": 60e3, "h": 3600e3, "d": 86400e3, "w": 7 * 86400e3}

	// As in coreutils, K and KiB are 1024 and KB is 1000.
	bytesIn = map[string]int64{
		"b": 1,
		"k": 1 << 10, "kib": 1 << 10, "kb": 1e3,
		"m": 1 << 20, "mib": 1 << 20, "mb": 1e6,
		"g": 1 << 30, "gib": 1 << 30, "gb": 1e9,
		"t": 1 << 40, "tib": 1 << 40, "tb": 1e12,
	}
)

// Millis parses a length of time such as 7d, 1.5h or 2h30m, rounding down.
// It fails on a sign, a missing unit or overflow.
func Millis(s string) (int64, bool) { return sum(s, millisIn) }

// Bytes parses a size such as 64MiB or 1.5G, under the same rules as Millis.
func Bytes(s string) (int64, bool) { return sum(strings.ToLower(s), bytesIn) }

// Interval parses what time.ParseDuration or Millis does, up to the 292 years that a
// Duration holds. So it also takes a sign, and lengths below a millisecond.
func Interval(s string) (time.Duration, bool) {
	if d, err := time.ParseDuration(s); err == nil {
		return d, true
	}
	ms, ok := Millis(s)
	if !ok || ms > math.MaxInt64/int64(time.Millisecond) {
		return 0, false
	}
	return time.Duration(ms) * time.Millisecond, true
}

func sum(s string, units map[string]int64) (int64, bool) {
	if s == "" || len(s) > maxLength {
		return 0, false
	}
	var total, amount big.Rat
	for s != "" {
		match := term.FindStringSubmatch(s)
		if match == nil {
			return 0, false
		}
		scale, known := units[match[2]]
		if _, ok := amount.SetString(match[1]); !ok || !known {
			return 0, false
		}
		total.Add(&total, amount.Mul(&amount, big.NewRat(scale, 1)))
		s = s[len(match[0]):]
	}
	whole := new(big.Int).Quo(total.Num(), total.Denom())
	if !whole.IsInt64() {
		return 0, false
	}
	return whole.Int64(), true
}
