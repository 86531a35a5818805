package name

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"
	_ "time/tzdata" // the tests need zones that the machine may lack
)

func TestTimes(t *testing.T) {
	const hour = 3600000
	for s, want := range map[string]int64{
		"0":                                   0,
		"1798192800":                          tenUTC,
		"1798192800.5":                        tenUTC + 500,
		"1798192800,123000":                   tenUTC + 123,
		"1798192800.999000001":                tenUTC + 1000,
		"99999999999":                         99999999999000,
		"100000000000":                        100000000000,
		"99999999999999":                      99999999999999,
		"2026-12-25":                          tenUTC - 12*hour,
		"2026-12-25Z":                         tenUTC - 10*hour,
		"2026-12-25T12":                       tenUTC,
		"2026-12-25 12:00":                    tenUTC,
		"2026-12-25T11+01:00":                 tenUTC,
		"2026-12-25T11+01":                    tenUTC,
		"2026-12-25T15:30+05:30":              tenUTC,
		"2026-12-25T06:30:00-0330":            tenUTC,
		"2026-12-25T10:00:00,123456789+00:00": tenUTC + 124,
		"2026-12-25 10:00:01.000000000+00:00": tenUTC + 1000,
		"2026-12-25 11:00:00 +0100":           tenUTC,
		"2026-12-25t10:00:00z":                tenUTC,
		"2016-12-31T23:59:60Z":                1483228800000,
		"2024-02-29Z":                         1709164800000,
		"1969-12-31T23:59:59.9981Z":           -1,
		"-0s":                                 tenUTC,
		"-2h30m":                              tenUTC - 5*hour/2,
		"-7d":                                 tenUTC - 7*24*hour,
	} {
		if got, err := ParsePoint("ts="+s, now); err != nil || got != at(Time, want) {
			t.Errorf("%q gave %+v, %v; want %d", s, got, err, want)
		}
	}
}

func TestBadTimes(t *testing.T) {
	for cause, times := range map[string][]string{
		"not a time":  {"", "1.", ".5", "1.2.3", "+5", "10m", "2026-1-2", "2026-12-25T", "2026-12-25T10:00.5", "2026-12-25T10+24:00", "2026-12-25\n"},
		"that exists": {"2026-02-29", "2026-13-01", "2026-00-10", "2026-12-00", "2026-12-25T24", "2026-12-25T10:60", "2026-12-25T10:00:60"},
		"nanoseconds": {"100000000000000", "1798192800000000000000"},
		"no fraction": {"1798192800000.5"},
		"not an age":  {"-", "-10", "-1y", "--1s", "-999999999999d"},
	} {
		for _, s := range times {
			if _, err := ParsePoint("ts="+s, now); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q gave %v, want EINVAL with %q", s, err, cause)
			}
		}
	}
}

func TestLocalTimeAroundAChangeOfClocks(t *testing.T) {
	for _, c := range []struct{ zone, local, offset string }{
		{"Europe/Berlin", "2026-07-01T12:00", "+02"},
		{"Europe/Berlin", "2026-03-29T02:30", "+01"}, // skipped
		{"Europe/Berlin", "2026-03-29T03:00", "+02"},
		{"Europe/Berlin", "2026-10-25T02:30", "+02"}, // repeated
		{"Europe/Berlin", "2026-10-25T03:00", "+01"},
		{"America/New_York", "2026-03-08T02:30", "-05"},
		{"America/New_York", "2026-11-01T01:30", "-04"},
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		got, err := ParsePoint("ts="+c.local, now.In(zone))
		if want, _ := ParsePoint("ts="+c.local+c.offset, now); err != nil || got != want {
			t.Errorf("%v gave %+v, %v; want %+v", c, got, err, want)
		}
	}
}
