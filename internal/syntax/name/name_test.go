package name

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const tenUTC = 1798192800000 // 2026-12-25T10:00:00Z

var (
	now     = time.UnixMilli(tenUTC).Add(time.Microsecond).In(time.FixedZone("", 2*3600))
	formats = []string{"kv", "jsonl"}
)

func at(kind Kind, n int64) Point { return Point{Kind: kind, N: n} }

var goodNames = map[string]Name{
	"log":                             {Log: true, From: at(Start, 0)},
	"log.follow":                      {Log: true, From: at(Start, 0), Follow: true},
	"log.kv.follow":                   {Log: true, From: at(Start, 0), Format: "kv", Follow: true},
	"@1234":                           {From: at(Offset, 1234)},
	"@00000000000000000010":           {From: at(Offset, 10)},
	"@9223372036854775807":            {From: at(Offset, math.MaxInt64)},
	"@1234..+1":                       {From: at(Offset, 1234), To: new(at(Ahead, 1))},
	"@-100..-5.jsonl":                 {From: at(Back, 100), To: new(at(Back, 5)), Format: "jsonl"},
	"@start..end":                     {From: at(Start, 0), To: new(at(End, 0))},
	"@end.offset":                     {From: at(End, 0), OffsetOnly: true},
	"@ts=1.5.offset":                  {From: at(Time, 1500), OffsetOnly: true},
	"@ts=1..2":                        {From: at(Time, 1000), To: new(at(Offset, 2))},
	"@ts=1.5..ts=2.5.kv":              {From: at(Time, 1500), To: new(at(Time, 2500)), Format: "kv"},
	"@ts=-1.5s.follow":                {From: at(Time, tenUTC-1500), Follow: true},
	"@cursor=kv..cursor=A_-9":         {From: Point{Kind: Cursor, Cursor: "kv"}, To: &Point{Kind: Cursor, Cursor: "A_-9"}},
	"@cursor=follow.follow":           {From: Point{Kind: Cursor, Cursor: "follow"}, Follow: true},
	"@ts=2026-12-25T10:00:00.25Z..+2": {From: at(Time, tenUTC+250), To: new(at(Ahead, 2))},
}

var badNames = map[string]string{
	"":                      "neither log nor",
	".git":                  "neither log nor",
	"logs":                  "neither log nor",
	"log.":                  `unknown suffix "."`,
	"log.1":                 `unknown suffix ".1"`,
	"log..kv":               `unknown suffix "..kv"`,
	"log.json":              `unknown suffix ".json"`,
	"log.follow.kv":         `".follow" is out of place`,
	"log.kv.kv":             `".kv" is out of place`,
	"@0.offset.follow":      `".offset" is out of place`,
	"log.offset":            "single @POINT",
	"@0..1.offset":          "single @POINT",
	"@0.kv.offset":          "single @POINT",
	"@0.follow.offset":      "single @POINT",
	"@":                     "a point is missing",
	"@5..":                  "a point is missing",
	"@..5":                  "a point is missing",
	"@1...2":                `".2" is not a point`,
	"@1..2..3":              `"2..3" is not a point`,
	"@--1":                  `"--1" is not a point`,
	"@1..+-1":               `"+-1" is not a point`,
	"@+10":                  "only end a range",
	"@-10m":                 `write "ts=-10m"`,
	"@2026-12-25":           `write "ts=2026-12-25"`,
	"@9223372036854775808":  "largest offset",
	"@-9223372036854775808": "largest offset",
	"@cursor=":              "not a cursor's name",
	"@cursor=é":             "not a cursor's name",
	"@ts=noon":              "not a time",
}

func TestParse(t *testing.T) {
	for s, want := range goodNames {
		if got, err := Parse(s, now, formats); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v (to %+v), %v", s, got, got.To, err)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for s, cause := range badNames {
		_, err := Parse(s, now, formats)
		for _, words := range []string{cause, "@FROM[..TO]", "kv, jsonl"} {
			if !errors.Is(err, syscall.ENOENT) || !strings.Contains(err.Error(), words) {
				t.Errorf("%q gave %v, want ENOENT with %q", s, err, words)
			}
		}
	}
}

func TestOnlyToMayBeAhead(t *testing.T) {
	if got, err := ParseTo(at(Offset, 5), "5", "+10", now); err != nil || got != at(Ahead, 10) {
		t.Errorf("ParseTo gave %+v, %v", got, err)
	}
	if _, err := ParsePoint("+10", now); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("ParsePoint gave %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for s := range goodNames {
		f.Add(s)
	}
	for s := range badNames {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		n, err := Parse(s, now, formats)
		if err != nil {
			if !errors.Is(err, syscall.ENOENT) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("%q: not a one-line ENOENT: %v", s, err)
			}
			return
		}
		if again, err := Parse(spell(n), now, formats); err != nil || !reflect.DeepEqual(again, n) {
			t.Fatalf("%q gave %+v, but %q gave %+v, %v", s, n, spell(n), again, err)
		}
	})
}

func spell(n Name) string {
	s := "@" + spellPoint(n.From)
	if n.Log {
		s = "log"
	}
	if n.To != nil && n.To.Kind == Offset { // so many digits are no time
		s += fmt.Sprintf("..%020d", n.To.N)
	} else if n.To != nil {
		s += ".." + spellPoint(*n.To)
	}
	if n.Format != "" {
		s += "." + n.Format
	}
	if n.Follow {
		s += ".follow"
	}
	if n.OffsetOnly {
		s += ".offset"
	}
	return s
}

func spellPoint(p Point) string {
	n := strconv.FormatInt(p.N, 10)
	switch {
	case p.Kind != Time:
		return map[Kind]string{Offset: n, Start: "start", End: "end", Back: "-" + n, Ahead: "+" + n, Cursor: "cursor=" + p.Cursor}[p.Kind]
	case p.N <= tenUTC:
		return "ts=-" + strconv.FormatInt(tenUTC-p.N, 10) + "ms"
	case p.N < 1e13: // a longer number may spell a date
		return "ts=" + n
	case time.UnixMilli(p.N).UTC().Year() <= 9999:
		return "ts=" + time.UnixMilli(p.N).UTC().Format(time.RFC3339Nano)
	}
	// Only a western zone takes a time past the year 9999.
	return "ts=" + time.UnixMilli(p.N).In(time.FixedZone("", -(24*3600-60))).Format(time.RFC3339Nano)
}

func BenchmarkParse(b *testing.B) {
	for _, s := range []string{"log", "@1234..+1.jsonl", "@ts=2026-12-25T10:00", "@ts=-10m", ".git"} {
		b.Run(s, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = Parse(s, now, formats)
			}
		})
	}
}
