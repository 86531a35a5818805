package instant

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file has the times that people type, and that date(1) prints. Each error here completes a sentence
// that begins with the text.

var (
	errNoTime     = errors.New("is not a time such as 2026-12-25, 2026-12-25T10:00:00+01:00, 1798192800, 07:02, yesterday or -10m")
	errOutOfRange = errors.New("is not a date and time that exists")
)

const zoneByName = " MST"

// layout is a layout for time.Parse, and the part of it that stands for the zone.
type layout struct{ whole, zone string }

var layouts = combineLayouts()

// combineLayouts puts each way to write a time of day and a zone into each way to write a date.
func combineLayouts() (all []layout) {
	for _, date := range []string{"2006-01-02 %s", "2006-01-02T%s", "Jan 2 %s 2006", "2 Jan 2006 %s", "2 Jan %s 2006"} {
		for _, clock := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM", "3:04:05PM", "3:04PM"} {
			for _, zone := range []string{"", " Z07:00", " Z0700", " Z07", zoneByName} {
				all = append(all, layout{whole: fmt.Sprintf(date, clock+zone), zone: zone})
			}
		}
	}
	return all
}

func parseSpoken(s string, now time.Time) (Time, error) {
	word, rest, _ := strings.Cut(s, " ")
	switch {
	case word == "today":
		return onDay(0, rest, now)
	case word == "yesterday":
		return onDay(-1, rest, now)
	case strings.Contains(word, ":") && !strings.Contains(word, "-"):
		return latestClock(s, now)
	}
	weekday := strings.TrimSuffix(word, ",")
	if _, err := time.Parse("Mon", weekday); err == nil {
		return parseDate(strings.TrimLeft(rest, " "), weekday, now.Location())
	}
	return parseDate(s, "", now.Location())
}

// onDay returns a time of day, or midnight if clock is empty, on the date that is some days from today.
func onDay(days int, clock string, now time.Time) (Time, error) {
	if clock == "" {
		clock = "00:00"
	}
	date := time.Date(now.Year(), now.Month(), now.Day()+days, 0, 0, 0, 0, time.UTC)
	t, err := parseDate(date.Format(time.DateOnly)+" "+clock, "", now.Location())
	t.Form = Local
	return t, err
}

// latestClock returns the last moment, up to now, that had a time of day. It starts with tomorrow, because
// the text may name a zone whose date is ahead.
func latestClock(clock string, now time.Time) (Time, error) {
	for days := 1; ; days-- {
		t, err := onDay(days, clock, now)
		if err != nil || t.Millis <= now.UnixMilli() {
			t.Form = Clock
			return t, err
		}
	}
}

// parseDate parses a date with a time of day. weekday, unless it is empty, must fit the date.
func parseDate(s, weekday string, local *time.Location) (Time, error) {
	t, zoneLayout, err := tryLayouts(strings.ToUpper(s))
	if err != nil {
		return Time{}, err
	}
	if actual := t.Format("Mon"); weekday != "" && !strings.EqualFold(weekday, actual) {
		return Time{}, fmt.Errorf("has the wrong weekday for its date, which is a %s", actual)
	}
	abbreviation, _ := t.Zone()
	switch {
	case zoneLayout == "":
		return timeOf(t.Add(-time.Duration(localOffset(t.Unix(), local))*time.Second), Local), nil
	case zoneLayout == zoneByName && abbreviation != "UTC" && abbreviation != "GMT":
		return inOwnZone(t, abbreviation, local)
	}
	return timeOf(t, Zoned), nil
}

// tryLayouts parses s by the first layout that fits, and returns that layout's zone. Unless s gives
// its zone as a number, t has the clock's reading as if it were in UTC.
func tryLayouts(s string) (t time.Time, zoneLayout string, err error) {
	failure := errNoTime
	for _, layout := range layouts {
		t, err := time.ParseInLocation(layout.whole, s, time.UTC)
		if err == nil {
			return t, layout.zone, nil
		}
		if mismatch, ok := errors.AsType[*time.ParseError](err); ok && strings.HasSuffix(mismatch.Message, "out of range") {
			failure = fmt.Errorf("%w%s", errOutOfRange, mismatch.Message)
		}
	}
	return time.Time{}, "", failure
}

// inOwnZone takes an abbreviation only if the local zone went by it within a year of that time. Others are
// ambiguous: CST is in use in both China and America. An abbreviation keeps its offset out of season, so in
// New York EST is -05:00 in July too.
func inOwnZone(wall time.Time, abbreviation string, local *time.Location) (Time, error) {
	at := time.Unix(wall.Unix()-localOffset(wall.Unix(), local), 0).In(local)
	var own []string
	// The nearest use comes first, because some zones have changed what an abbreviation means.
	for weeks := range 53 {
		for _, days := range []int{-7 * weeks, 7 * weeks} {
			name, offset := at.Add(time.Duration(days) * 24 * time.Hour).Zone()
			if strings.EqualFold(name, abbreviation) {
				return timeOf(wall.Add(-time.Duration(offset)*time.Second), Zoned), nil
			}
			if !slices.Contains(own, name) {
				own = append(own, name)
			}
		}
	}
	return Time{}, fmt.Errorf("has the zone %s, which is ambiguous, as it is neither UTC nor the daemon's own (%s); write it as an offset such as +01:00", abbreviation, strings.Join(own, ", "))
}
