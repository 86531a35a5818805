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
		"20261225":                            tenUTC - 12*hour,
		"202612251200":                        tenUTC,
		"20261225120001":                      tenUTC + 1000,
		"20261225120001.5":                    tenUTC + 1500,
		"20261225T100000Z":                    tenUTC,
		"19900101Z":                           631152000000,
		"19891231":                            19891231000,
		"21000101":                            21000101000,
		"20261325":                            20261325000,
		"2026122510":                          2026122510000,
		"20000000000000":                      20000000000000,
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

func TestDeletionRefusesAMistypedDate(t *testing.T) {
	for _, s := range []string{"20261131081047", "20261325081047", "2026112508", "2026112508104"} {
		if _, err := ParseDeletion("ts="+s, now); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%s gave %v", s, err)
		}
	}
	if got, err := ParseDeletion("ts=20261225120000", now); err != nil || got != at(Time, tenUTC) {
		t.Errorf("a true date gave %+v, %v", got, err)
	}
}

func TestToIsATimeIfItIsWrittenLikeFrom(t *testing.T) {
	for name, want := range map[string]Point{
		"@ts=1798180000..1798192800":             at(Time, tenUTC),
		"@ts=1798180000,5..1798192800":           at(Time, tenUTC),
		"@ts=1798180000.5..1798192800":           at(Time, tenUTC),
		"@ts=1798180000..1798192800.5":           at(Time, tenUTC+500),
		"@ts=1798180000000..1798192800000":       at(Time, tenUTC),
		"@ts=202612251100..202612251200":         at(Time, tenUTC),
		"@ts=20261224..20261225":                 at(Time, tenUTC-12*3600_000),
		"@ts=2026-12-25T11:00..2026-12-25T12:00": at(Time, tenUTC),
		"@3..2026-12-25T12:00":                   at(Time, tenUTC),
		"@ts=-1h..now":                           at(Time, tenUTC+1),
		"@ts=-1h..-5m":                           at(Time, tenUTC-300_000),
		"@ts=1798199999..1798192800":             at(Time, tenUTC),

		"@ts=1798180000..17981928000": at(Offset, 17981928000),
		"@ts=0..5":                    at(Offset, 5),
		"@1798180000..1798192800":     at(Offset, 1798192800),
	} {
		n, err := Parse(name, now, formats)
		if err != nil || *n.To != want {
			t.Errorf("%s ends at %+v, %v; want %+v", name, n.To, err, want)
		}
	}
}
