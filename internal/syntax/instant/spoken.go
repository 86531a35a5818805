package instant

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"topicfs/internal/syntax/unit"
)

// These are the times that people type, and that date(1) prints.

const (
	clock    = `(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?: ?([AaPp][Mm]))?`
	weekday  = `(?:(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +)?`
	month    = `(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)`
	zoneWord = `(?: +([A-Za-z]{1,5}|[+-]\d\d(?::?\d\d)?))?`
)

var (
	dayAndClock = regexp.MustCompile(`^(?:(today|yesterday)(?: +|$))?(?:` + clock + zoneWord + `)?$`)
	// Each of these has the submatches weekday, month, day and year in its own order, then clock's and the zone.
	monthFirst = regexp.MustCompile(`^` + weekday + month + ` +(\d\d?) +` + clock + zoneWord + ` +(\d{4})$`)
	dayFirst   = regexp.MustCompile(`^` + weekday + `(\d\d?) +` + month + ` +(\d{4}) +` + clock + zoneWord + `$`)
	yearLast   = regexp.MustCompile(`^` + weekday + `(\d\d?) +` + month + ` +` + clock + zoneWord + ` +(\d{4})$`)
	namedZone  = regexp.MustCompile(`^(\d{4})-(\d\d)-(\d\d)[Tt ]` + clock + zoneWord + `$`)

	unitWord = regexp.MustCompile(`(?i)\b(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay|(w)eek)s?\b`)
	glued    = regexp.MustCompile(`(\d)([A-Za-z]{2,})`)
)

// Length parses a length of time such as 2h30m or 10 minutes, in milliseconds.
func Length(s string) (int64, bool) {
	s = glued.ReplaceAllString(s, "$1 $2")
	return unit.Millis(unitWord.ReplaceAllStringFunc(s, func(word string) string { return strings.ToLower(word[:1]) }))
}

// spoken is a date and a time of day as they were written. Each field may be empty.
type spoken struct {
	text                      string
	weekday, year, month, day string
	clock                     []string // hour, minute, second, fraction, and AM or PM
	zone                      string
}

// parseSpoken reports false if s has none of these forms.
func parseSpoken(s string, now time.Time) (_ Time, ok bool, err error) {
	if s == "now" {
		return Time{Millis: now.UnixMilli(), Form: Age}, true, nil
	}
	if age, ok := strings.CutSuffix(s, " ago"); ok {
		t, err := parseAge(s, age, now)
		return t, true, err
	}
	var t Time
	if f := dayAndClock.FindStringSubmatch(s); f != nil && s != "" {
		t, err = spoken{text: s, clock: f[2:7], zone: f[7]}.onDay(f[1], now)
	} else if f := monthFirst.FindStringSubmatch(s); f != nil {
		t, err = spoken{s, f[1], f[10], monthNumber(f[2]), f[3], f[4:9], f[9]}.parse(now.Location())
	} else if f := dayFirst.FindStringSubmatch(s); f != nil {
		t, err = spoken{s, f[1], f[4], monthNumber(f[3]), f[2], f[5:10], f[10]}.parse(now.Location())
	} else if f := yearLast.FindStringSubmatch(s); f != nil {
		t, err = spoken{s, f[1], f[10], monthNumber(f[3]), f[2], f[4:9], f[9]}.parse(now.Location())
	} else if f := namedZone.FindStringSubmatch(s); f != nil {
		t, err = spoken{s, "", f[1], f[2], f[3], f[4:9], f[9]}.parse(now.Location())
	} else {
		return t, false, nil
	}
	return t, true, err
}

func monthNumber(name string) string {
	return fmt.Sprint(strings.Index("JanFebMarAprMayJunJulAugSepOctNovDec", name)/3 + 1)
}

// onDay gives the time a date. With no word for the day, that is the latest on which it is not after now.
func (s spoken) onDay(word string, now time.Time) (t Time, err error) {
	daysBack := map[string][]int{"today": {0}, "yesterday": {1}, "": {-1, 0, 1, 2}}[word] // another zone's date can be ahead
	for _, back := range daysBack {
		year, month, day := time.Date(now.Year(), now.Month(), now.Day()-back, 0, 0, 0, 0, time.UTC).Date()
		s.year, s.month, s.day = fmt.Sprint(year), fmt.Sprint(int(month)), fmt.Sprint(day)
		if t, err = s.parse(now.Location()); err == nil && t.Millis <= now.UnixMilli() {
			break
		}
	}
	if t.Form = Local; word == "" {
		t.Form = Clock
	}
	return t, err
}

func (s spoken) parse(local *time.Location) (Time, error) {
	hour := number[int](s.clock[0])
	if half := strings.ToUpper(s.clock[4]); half != "" {
		if hour < 1 || hour > 12 {
			return Time{}, fmt.Errorf("%q has %s after an hour that is not 1 to 12", s.text, half)
		}
		if hour %= 12; half == "PM" {
			hour += 12
		}
	}
	fields := []string{s.text, s.year, s.month, s.day, fmt.Sprint(hour), s.clock[1], s.clock[2], s.clock[3], "Z"}
	wall, err := parseCalendar(fields, local)
	if err != nil {
		return wall, err
	}
	if actual := time.UnixMilli(wall.Millis).UTC().Weekday().String()[:3]; s.weekday != "" && s.weekday != actual {
		return Time{}, fmt.Errorf("%q has the wrong weekday for its date, which is a %s", s.text, actual)
	}
	switch zone := strings.ToUpper(s.zone); {
	case zone == "UTC" || zone == "GMT" || zone == "Z":
		return wall, nil
	case zone != "" && zone[0] != '+' && zone[0] != '-':
		return inOwnZone(s.text, wall, zone, local)
	}
	if fields[8] = s.zone; len(s.zone) > 2 && (s.zone[1:3] > "23" || len(s.zone) > 3 && s.zone[len(s.zone)-2:] > "59") {
		return Time{}, fmt.Errorf("%q has no zone that exists", s.text)
	}
	return parseCalendar(fields, local)
}

// inOwnZone takes an abbreviation only if the local zone went by it within a year of that time. Others are
// ambiguous: CST is in use in both China and America. An abbreviation keeps its offset out of season, so in
// New York EST is -05:00 in July too.
func inOwnZone(text string, wall Time, abbreviation string, local *time.Location) (Time, error) {
	// The nearest use comes first, because some zones have changed what an abbreviation means.
	at := time.UnixMilli(wall.Millis - 1000*localOffset(wall.Millis/1000, local)).In(local)
	var own []string
	for weeks := range 53 {
		for _, days := range []int{-7 * weeks, 7 * weeks} {
			name, offset := at.Add(time.Duration(days) * 24 * time.Hour).Zone()
			if strings.EqualFold(name, abbreviation) {
				return Time{wall.Millis - 1000*int64(offset), Zoned, wall.finer}, nil
			}
			if !slices.Contains(own, name) {
				own = append(own, name)
			}
		}
	}
	return Time{}, fmt.Errorf("in %q, the zone %s is ambiguous, as it is neither UTC nor the daemon's own (%s); write it as an offset such as +01:00", text, abbreviation, strings.Join(own, ", "))
}
