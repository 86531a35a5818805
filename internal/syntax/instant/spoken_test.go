package instant

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestSpokenTimes(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, 12, 25, 10, 30, 0, 0, berlin)
	for text, want := range map[string]string{
		"now": "2026-12-25T09:30:00Z", "today": "2026-12-24T23:00:00Z", "yesterday": "2026-12-23T23:00:00Z",
		"07:02": "2026-12-25T06:02:00Z", "7:02:03.5": "2026-12-25T06:02:03.5Z", "10:30": "2026-12-25T09:30:00Z", "10:31": "2026-12-24T09:31:00Z",
		"10:00 UTC": "2026-12-24T10:00:00Z", "11:00 PM": "2026-12-24T22:00:00Z", "12:05am": "2026-12-24T23:05:00Z", "00:30 +1500": "2026-12-25T09:30:00Z",
		"yesterday 07:02": "2026-12-24T06:02:00Z", "today 23:00": "2026-12-25T22:00:00Z",
		"1h ago": "2026-12-25T08:30:00Z", "10 minutes ago": "2026-12-25T09:20:00Z", "1 day 2hours ago": "2026-12-24T07:30:00Z", "5ms ago": "2026-12-25T09:29:59.995Z",
		"2026-12-25 10:00:00 UTC": "2026-12-25T10:00:00Z", "2026-12-25 10:00 CET": "2026-12-25T09:00:00Z",
		"2026-10-25 02:30 CEST": "2026-10-25T00:30:00Z", "2026-10-25 02:30 CET": "2026-10-25T01:30:00Z", "2026-12-25 10:00 CEST": "2026-12-25T08:00:00Z",
		"Fri Dec 25 10:00:00 UTC 2026": "2026-12-25T10:00:00Z", "Sat Dec  5 10:00:00 CET 2026": "2026-12-05T09:00:00Z",
		"Fri Dec 25 02:00:00 PM CET 2026": "2026-12-25T13:00:00Z", "Fri 25 Dec 2026 02:00:00 PM UTC": "2026-12-25T14:00:00Z",
		"Fri 25 Dec 10:00:00 GMT 2026": "2026-12-25T10:00:00Z", "Fri, 25 Dec 2026 10:00:00 +0100": "2026-12-25T09:00:00Z",
		"Fri Dec 25 10:00:00 +03 2026": "2026-12-25T07:00:00Z", "Fri Dec 25 10:00:00 2026": "2026-12-25T09:00:00Z",

		"2026-12-25 10:00 CST": "ambiguous", "10:00 EST": "ambiguous",
		"Thu Dec 25 10:00:00 UTC 2026": "wrong weekday", "25:00": "not a date and time that exists", "13:00 PM": "hour out of range",
		"1M ago": "not an age", "1 month ago": "not an age", "10:00 +99": "zone offset hour out of range", "tomorrow": "not a time", "": "not a time",
	} {
		parsed, err := Parse(text, now)
		got := time.UnixMilli(parsed.Millis).UTC().Format(time.RFC3339Nano)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestOwnZonesAbbreviationsHoldInEitherSeason(t *testing.T) {
	for _, c := range []struct{ zone, text, want string }{
		{"America/New_York", "2026-07-01 12:00 EST", "2026-07-01T17:00:00Z"},
		{"America/New_York", "2026-07-01 12:00 EDT", "2026-07-01T16:00:00Z"},
		{"America/New_York", "2026-01-15 12:00 edt", "2026-01-15T16:00:00Z"},
		{"America/New_York", "Wed Jul  1 12:00:00 EST 2026", "2026-07-01T17:00:00Z"},
		{"America/New_York", "2026-03-08 02:30 EST", "2026-03-08T07:30:00Z"}, // the clocks skip this time
		{"America/New_York", "2026-11-01 01:30 EDT", "2026-11-01T05:30:00Z"}, // and show this one twice
		{"America/New_York", "2026-11-01 01:30 EST", "2026-11-01T06:30:00Z"},
		{"America/New_York", "07:00 EST", "2026-07-01T12:00:00Z"},
		{"America/New_York", "2026-07-01 12:00 CST", "the daemon's own (EDT, EST)"},
		{"Australia/Sydney", "2026-01-15 12:00 AEST", "2026-01-15T02:00:00Z"},
		{"Europe/London", "2026-01-15 12:00 BST", "2026-01-15T11:00:00Z"},
		{"Europe/Moscow", "2014-10-20 12:00 MSK", "2014-10-20T08:00:00Z"}, // MSK changed its meaning that week
		{"Europe/Moscow", "2014-10-26 12:00 MSK", "2014-10-26T09:00:00Z"},
		{"Asia/Shanghai", "2026-07-01 12:00 CDT", "the daemon's own (CST)"}, // it was last used in 1991
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := Parse(c.text, time.Date(2026, 7, 1, 15, 0, 0, 0, zone))
		got := time.UnixMilli(parsed.Millis).UTC().Format(time.RFC3339)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("in %s, %q gives %s, want %s", c.zone, c.text, got, c.want)
		}
	}
}
