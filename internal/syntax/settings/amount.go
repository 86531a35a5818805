package settings

import (
	"math/big"
	"regexp"
	"strings"
)

// maxAmountLength keeps the arithmetic cheap. No int64 needs more characters.
const maxAmountLength = 100

var (
	amountTerm = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([A-Za-z]+) *`)

	millisIn = map[string]int64{
		"ms": 1,
		"s":  second, "sec": second, "secs": second, "second": second, "seconds": second,
		"m": minute, "min": minute, "mins": minute, "minute": minute, "minutes": minute,
		"h": hour, "hr": hour, "hrs": hour, "hour": hour, "hours": hour,
		"d": day, "day": day, "days": day,
		"w": week, "week": week, "weeks": week,
	}

	// As in coreutils, K and KiB are 1024, and KB is 1000.
	bytesIn = map[string]int64{
		"b": 1,
		"k": 1 << 10, "kib": 1 << 10, "kb": 1e3,
		"m": 1 << 20, "mib": 1 << 20, "mb": 1e6,
		"g": 1 << 30, "gib": 1 << 30, "gb": 1e9,
		"t": 1 << 40, "tib": 1 << 40, "tb": 1e12,
	}
)

// ParseMillis parses a length of time such as 7d, 1.5h, 2h30m or 10 minutes, and rounds it down to
// milliseconds. It fails on a sign, a missing unit or overflow. Settings, flags and @ names all use it.
func ParseMillis(s string) (int64, bool) { return sumTerms(s, millisIn) }

// ParseBytes parses a size such as 64MiB or 1.5G, under the same rules as ParseMillis.
func ParseBytes(s string) (int64, bool) { return sumTerms(strings.ToLower(s), bytesIn) }

// sumTerms adds up numbers with units. It uses fractions, since floating point would make 1.005s 1004 ms.
func sumTerms(s string, units map[string]int64) (int64, bool) {
	if s == "" || len(s) > maxAmountLength {
		return 0, false
	}
	var total big.Rat
	for s != "" {
		term := amountTerm.FindStringSubmatch(s)
		if term == nil {
			return 0, false
		}
		unit := term[2]
		if len(unit) > 1 { // A single letter keeps its case, because 1M may be meant as a month.
			unit = strings.ToLower(unit)
		}
		scale, known := units[unit]
		if !known {
			return 0, false
		}
		amount, _ := new(big.Rat).SetString(term[1]) // The pattern admits only decimal numbers.
		total.Add(&total, amount.Mul(amount, big.NewRat(scale, 1)))
		s = s[len(term[0]):]
	}
	whole := new(big.Int).Quo(total.Num(), total.Denom())
	if !whole.IsInt64() {
		return 0, false
	}
	return whole.Int64(), true
}
