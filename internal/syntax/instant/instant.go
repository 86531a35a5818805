// Package instant parses the times that people and programs write: epoch seconds and milliseconds, ISO 8601
// with any of its end left out, ages, and what date(1) prints. It never guesses at a zone or a weekday.
package instant

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"topicfs/internal/syntax/settings"
)

const (
	maxSecondsDigits = 11
	maxMillisDigits  = 14
)

// Form is the way in which a time was written.
type Form int

// The forms.
const (
	Age   Form = iota // -10m
	Epoch             // 1798192800
	Local             // 2026-12-25T10:00 or 202612251000
	Zoned             // 2026-12-25T10:00Z
	Clock             // 10:00
)

// Time is a parsed time.
type Time struct {
	// Millis counts from the epoch, and is rounded down.
	Millis int64
	Form   Form
	finer  bool // the time had a fraction of a millisecond
}

func timeOf(t time.Time, form Form) Time {
	return Time{Millis: t.UnixMilli(), Form: form, finer: t.Nanosecond()%1e6 != 0}
}

// Ceil returns Millis rounded up, so that a range that starts there holds no record from before t.
func (t Time) Ceil() int64 {
	if t.finer {
		return t.Millis + 1
	}
	return t.Millis
}

// Each of these has the submatches year, month, day, hour, minute, second, fraction and zone.
var (
	extendedForm = regexp.MustCompile(`^(\d{4})-(\d\d)-(\d\d)(?:[Tt ](\d\d?)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?)?` + zone + `$`)
	// Digits alone may also be an epoch time. Only the years 1990 to 2099 count as dates: read as an
	// epoch, such digits would lie in the 1970s or after 2600, which nobody is likely to mean.
	compactForm = regexp.MustCompile(`^(199\d|20\d\d)(\d\d)(\d\d)(?:[Tt]?(\d\d)(\d\d)(?:(\d\d)(?:[.,](\d+))?)?)?` + zone + `$`)
	dateLike    = regexp.MustCompile(`^(199\d|20\d\d)(0[1-9]|[1-9]\d)`)
	epochForm   = regexp.MustCompile(`^(\d+)(?:[.,](\d+))?$`)
)

const zone = `(?: ?([Zz]|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?))?`

// Parse parses a time in any form. An age counts back from now, and a time with no zone is in now's zone.
func Parse(s string, now time.Time) (Time, error) {
	if age, ok := strings.CutPrefix(s, "-"); ok {
		return parseAge(s, age, now)
	}
	if age, ok := strings.CutSuffix(s, " ago"); ok {
		return parseAge(s, age, now)
	}
	if s == "now" {
		return Time{Millis: now.UnixMilli(), Form: Age}, nil
	}
	// Try RFC 3339 first: it is much faster than the patterns, and an import parses a time for every line.
	if t, err := time.Parse(time.RFC3339, s); err == nil {
		return timeOf(t, Zoned), nil
	}
	if fields := extendedForm.FindStringSubmatch(s); fields != nil {
		return parseCalendar(fields, now.Location())
	}
	epoch := epochForm.FindStringSubmatch(s)
	if fields := compactForm.FindStringSubmatch(s); fields != nil {
		if t, err := parseCalendar(fields, now.Location()); err == nil || epoch == nil {
			return t, err
		}
	}
	if epoch != nil {
		return parseEpoch(s, epoch[1], epoch[2])
	}
	t, err := parseSpoken(s, now)
	if err != nil {
		return Time{}, fmt.Errorf("%q %w", s, err)
	}
	return t, nil
}

func parseAge(s, length string, now time.Time) (Time, error) {
	// now is rounded down to a millisecond, as records' times are. Otherwise -0s would be in the future.
	ms, ok := settings.ParseMillis(length)
	if !ok || now.UnixMilli() < math.MinInt64+ms {
		return Time{}, fmt.Errorf("%q is not an age such as -10m, -2h30m or 7d ago (units: ms, s, m, h, d, w)", s)
	}
	return Time{Millis: now.UnixMilli() - ms, Form: Age}, nil
}

// IsMistypedDate reports whether s begins like a compact date, is not a valid one, and so is read as an
// epoch time in the future. Examples are 20261131081047, and 2026112508 with no minutes.
func IsMistypedDate(s string, now time.Time) bool {
	t, err := Parse(s, now)
	return err == nil && t.Form == Epoch && t.Millis > now.UnixMilli() && dateLike.MatchString(s)
}

func parseEpoch(s, whole, fraction string) (Time, error) {
	switch {
	case len(whole) <= maxSecondsDigits:
		return withFraction(number[int64](whole), fraction, Epoch), nil
	case len(whole) > maxMillisDigits:
		return Time{}, fmt.Errorf("%q looks like microseconds or nanoseconds; give seconds (up to 11 digits) or milliseconds (12 to 14)", s)
	case fraction != "":
		return Time{}, fmt.Errorf("%q is in milliseconds, which take no fraction", s)
	}
	return Time{Millis: number[int64](whole), Form: Epoch}, nil
}

func parseCalendar(fields []string, local *time.Location) (Time, error) {
	year := number[int](fields[1])
	month := number[time.Month](fields[2])
	day := number[int](fields[3])
	hour := number[int](fields[4])
	minute := number[int](fields[5])
	second := number[int](fields[6])
	fraction, zone := fields[7], fields[8]

	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	leapSecond := minute == 59 && second == 60
	if date.Month() != month || date.Day() != day || hour > 23 || minute > 59 || second > 59 && !leapSecond {
		return Time{}, fmt.Errorf("%q is not a date and time that exists", fields[0])
	}
	wall := date.Unix() + int64(hour*3600+minute*60+second)
	if zone == "" {
		return withFraction(wall-localOffset(wall, local), fraction, Local), nil
	}
	return withFraction(wall-zoneOffset(zone), fraction, Zoned), nil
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

// localOffset returns the zone's seconds east of UTC when its clocks show wall. Where a change of the
// clocks repeats or skips that time, it uses the value before the change; time.Date's choice differs from
// zone to zone.
func localOffset(wall int64, local *time.Location) int64 {
	const day = 24 * 3600
	offsetAt := func(unix int64) int64 {
		_, offset := time.Unix(unix, 0).In(local).Zone()
		return int64(offset)
	}
	before := offsetAt(wall - day)
	after := offsetAt(wall + day)
	if offsetAt(wall-before) != before && offsetAt(wall-after) == after {
		return after
	}
	return before
}

// withFraction adds the digits after a second's decimal point.
func withFraction(seconds int64, digits string, form Form) Time {
	return Time{seconds*1000 + number[int64]((digits + "000")[:3]), form, len(strings.TrimRight(digits, "0")) > 3}
}

// number converts digits that are known to fit. An empty string gives 0.
func number[N ~int | ~int64](digits string) (n N) {
	for _, digit := range digits {
		n = n*10 + N(digit-'0')
	}
	return n
}
