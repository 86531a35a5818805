package name

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"topicfs/internal/unit"
)

const (
	maxSecondsDigits = 11
	maxMillisDigits  = 14
)

var calendarTime = regexp.MustCompile(`^(\d{4})-(\d\d)-(\d\d)` +
	`(?:[Tt ](\d\d)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?)?` +
	`(?: ?([Zz]|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?))?$`)

// parseTime returns milliseconds since the epoch. A finer fraction is rounded
// up, so that no record from before the time is at or after the result.
func parseTime(s string, now time.Time) (int64, error) {
	if age, ok := strings.CutPrefix(s, "-"); ok {
		// Now is rounded down, as records' times are, or -0s would be in the future.
		ms, ok := unit.Millis(age)
		if !ok || now.UnixMilli() < math.MinInt64+ms {
			return 0, fmt.Errorf("%q is not an age such as -10m, -2h30m or -7d (units: ms, s, m, h, d, w)", s)
		}
		return now.UnixMilli() - ms, nil
	}
	whole, fraction, fractional := strings.Cut(strings.Replace(s, ",", ".", 1), ".")
	if allDigits(whole) && (!fractional || allDigits(fraction)) {
		return parseEpoch(s, whole, fraction)
	}
	if fields := calendarTime.FindStringSubmatch(s); fields != nil {
		return parseCalendar(fields, now.Location())
	}
	return 0, fmt.Errorf("%q is not a time such as 2026-12-25, 2026-12-25T10:00:00+01:00, 1798192800 or -10m", s)
}

func parseEpoch(s, whole, fraction string) (int64, error) {
	switch {
	case len(whole) <= maxSecondsDigits:
		return number[int64](whole)*1000 + fractionMillis(fraction), nil
	case len(whole) > maxMillisDigits:
		return 0, fmt.Errorf("%q looks like microseconds or nanoseconds; give seconds (up to 11 digits) or milliseconds (12 to 14)", s)
	case fraction != "":
		return 0, fmt.Errorf("%q is in milliseconds, which take no fraction", s)
	}
	return number[int64](whole), nil
}

// parseCalendar takes the submatches of calendarTime.
func parseCalendar(fields []string, local *time.Location) (int64, error) {
	year, month, day := number[int](fields[1]), number[time.Month](fields[2]), number[int](fields[3])
	hour, minute, second := number[int](fields[4]), number[int](fields[5]), number[int](fields[6])
	fraction, zone := fields[7], fields[8]

	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	leapSecond := minute == 59 && second == 60
	if date.Month() != month || date.Day() != day || hour > 23 || minute > 59 || second > 59 && !leapSecond {
		return 0, fmt.Errorf("%q is not a date and time that exists", fields[0])
	}
	wall := date.Unix() + int64(hour*3600+minute*60+second)
	offset := zoneOffset(zone)
	if zone == "" {
		offset = localOffset(wall, local)
	}
	return (wall-offset)*1000 + fractionMillis(fraction), nil
}

// zoneOffset converts Z, +01, +0130 or +01:30 to seconds east of UTC.
func zoneOffset(zone string) int64 {
	if len(zone) < len("+01") {
		return 0
	}
	offset := number[int64](zone[1:3])*3600 + number[int64](strings.TrimPrefix(zone[3:], ":"))*60
	if zone[0] == '-' {
		return -offset
	}
	return offset
}

// localOffset is the offset from UTC when local clocks show wall. Where a
// change of the clocks repeats or skips that time, it is the offset before the
// change; time.Date's choice differs from zone to zone.
func localOffset(wall int64, local *time.Location) int64 {
	const day = 24 * 3600
	offsetAt := func(unix int64) int64 {
		_, offset := time.Unix(unix, 0).In(local).Zone()
		return int64(offset)
	}
	before, after := offsetAt(wall-day), offsetAt(wall+day)
	if offsetAt(wall-before) != before && offsetAt(wall-after) == after {
		return after
	}
	return before
}

// fractionMillis converts the digits after a second's decimal point, rounding up.
func fractionMillis(digits string) int64 {
	ms := number[int64]((digits + "000")[:3])
	if len(strings.TrimRight(digits, "0")) > 3 {
		ms++
	}
	return ms
}

// number converts digits that are known to fit. None make 0.
func number[N ~int | ~int64](digits string) (n N) {
	for _, digit := range digits {
		n = n*10 + N(digit-'0')
	}
	return n
}
