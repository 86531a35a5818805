package name

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/data/format"
	"topicfs/internal/syntax/instant"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

const pointForms = "an offset, start, end, -COUNT, ts=TIME or cursor=NAME"

// Kind is a way to name a place in a partition.
type Kind int

// The kinds of Point.
const (
	Offset Kind = iota // 1234
	Time               // ts=TIME
	Start              // start
	End                // end
	Back               // -100: that many offsets before the end
	Cursor             // cursor=NAME
	Ahead              // +10: that many offsets after FROM
)

// Point is a place in a partition, yet to be resolved to an offset.
type Point struct {
	Kind Kind
	// N is an offset or a count, neither ever negative, or a time in
	// milliseconds since the epoch.
	N      int64
	Cursor string
}

// ParsePoint parses any kind of point but Ahead. Times are read as by instant.Parse. It fails with EINVAL.
func ParsePoint(s string, now time.Time) (Point, error) { return orInvalid(parsePoint(s, now)) }

// ParseDeletion is ParsePoint for the point before which records are to be deleted. It refuses a mistyped
// date that would be read as a time in the future, and so delete every record.
func ParseDeletion(s string, now time.Time) (Point, error) {
	if hasMistypedDate(s, now) {
		return Point{}, fault.New(syscall.EINVAL, "%q begins like a date, but is no YYYYMMDD[hhmm[ss]] that exists; to delete every record, use the point end", strings.TrimPrefix(s, "ts="))
	}
	return ParsePoint(s, now)
}

func hasMistypedDate(point string, now time.Time) bool {
	when, isTime := strings.CutPrefix(point, "ts=")
	return isTime && instant.IsMistypedDate(when, now)
}

// ParseTo parses the end of a range that starts at from, which was written as fromText. Besides any
// point it may be Ahead, a length of time, or a time with no "ts=". It fails with EINVAL.
func ParseTo(from Point, fromText, s string, now time.Time) (Point, error) {
	return orInvalid(parseTo(from, fromText, s, now))
}

func orInvalid(p Point, err error) (Point, error) {
	if err != nil {
		return Point{}, fault.New(syscall.EINVAL, "%w; a point is %s", err, pointForms)
	}
	return p, nil
}

func parseTo(from Point, fromText, s string, now time.Time) (Point, error) {
	if amount, isAhead := strings.CutPrefix(s, "+"); isAhead {
		ms, isLength := settings.ParseMillis(amount)
		if !isLength {
			return parseNumber(Ahead, amount, s)
		}
		if from.Kind != Time {
			return Point{}, fmt.Errorf("%q is a length of time, so the range must start at ts=TIME", s)
		}
		return Point{Kind: Time, N: from.N + min(ms, math.MaxInt64-max(from.N, 0))}, nil
	}
	if strings.TrimPrefix(s, "ts=") == "now" { // A record that was written in this very millisecond counts as before now.
		return Point{Kind: Time, N: now.UnixMilli() + 1}, nil
	}
	// A time of day normally means the latest one before now. At the end of a range it means the first one
	// after the range's start, so now is moved to just under a day after that start.
	if t, err := instant.Parse(strings.TrimPrefix(s, "ts="), now); err == nil && t.Form == instant.Clock && from.Kind == Time {
		now = time.UnixMilli(from.N).In(now.Location()).AddDate(0, 0, 1).Add(-time.Millisecond)
	}
	p, err := parsePoint(s, now)
	if err != nil || isWrittenLike(fromText, s, now) {
		if t, timeErr := instant.Parse(s, now); timeErr == nil {
			return Point{Kind: Time, N: t.Ceil()}, nil
		}
	}
	return p, err
}

// isWrittenLike reports whether the digits to are a time of the same form and length as from, as in
// ts=1798180000..1798183600. An epoch of under ten digits does not count, because ts=0..5 is a fair
// way to ask for the records before offset 5.
func isWrittenLike(from, to string, now time.Time) bool {
	from, isTime := strings.CutPrefix(from, "ts=")
	whole, _, _ := strings.Cut(strings.Replace(from, ",", ".", 1), ".")
	if !isTime || !allDigits(whole) || !allDigits(to) || len(whole) != len(to) {
		return false
	}
	first, fromErr := instant.Parse(from, now)
	last, toErr := instant.Parse(to, now)
	if fromErr != nil || toErr != nil || first.Form != last.Form {
		return false
	}
	return last.Form != instant.Epoch || len(to) >= len("1000000000")
}

func parsePoint(s string, now time.Time) (Point, error) {
	if when, ok := strings.CutPrefix(s, "ts="); ok {
		t, err := instant.Parse(when, now)
		return Point{Kind: Time, N: t.Ceil()}, err
	}
	if cursor, ok := strings.CutPrefix(s, "cursor="); ok {
		if !isValidCursor(cursor) {
			return Point{}, fmt.Errorf("%q is not a cursor's name, which is made of %s", cursor, cursorRule)
		}
		return Point{Kind: Cursor, Cursor: cursor}, nil
	}
	switch {
	case s == "":
		return Point{}, errors.New("a point is missing")
	case s == "start":
		return Point{Kind: Start}, nil
	case s == "end":
		return Point{Kind: End}, nil
	case s[0] == '+':
		return Point{}, fmt.Errorf("%q counts from FROM, so it can only end a range", s)
	}
	kind := Offset
	digits, back := strings.CutPrefix(s, "-")
	if back {
		kind = Back
	}
	p, err := parseNumber(kind, digits, s)
	if err != nil {
		if _, timeErr := instant.Parse(s, now); timeErr == nil {
			err = fmt.Errorf("%w (for a time, write %q)", err, "ts="+s)
		}
	}
	return p, err
}

// parseNumber parses digits, which are the unsigned part of point.
func parseNumber(kind Kind, digits, point string) (Point, error) {
	if !allDigits(digits) {
		return Point{}, fmt.Errorf("%q is not a point", point)
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return Point{}, fmt.Errorf("%q is beyond the largest offset, 9223372036854775807", point)
	}
	return Point{Kind: kind, N: n}, nil
}

const cursorRule = "letters, digits, _ and -, with single dots between them, and does not end in a suffix such as .jsonl or .follow"

// isValidCursor reports whether s follows cursorRule, or is what CursorOf makes of a group's id. It is
// then unambiguous in an @ name.
func isValidCursor(s string) bool {
	_, isGroup := GroupOf(s)
	return isPlainCursor(s) || isGroup || shortened.MatchString(s)
}

func isPlainCursor(s string) bool {
	words := strings.Split(s, ".")
	isBad := func(word string) bool { return !madeOf(word, isWordCharacter) }
	return !slices.ContainsFunc(words, isBad) && (len(words) == 1 || !isReserved(words[len(words)-1]))
}

func isWordCharacter(c rune) bool { return isLetter(c) || isDigit(c) || c == '_' || c == '-' }

func isReserved(word string) bool {
	return word == "follow" || word == "offset" || slices.Contains(format.Suffixes(), word)
}

func allDigits(s string) bool { return madeOf(s, isDigit) }
func isDigit(c rune) bool     { return '0' <= c && c <= '9' }
func isLetter(c rune) bool    { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

func madeOf(s string, allowed func(rune) bool) bool {
	return s != "" && !strings.ContainsFunc(s, func(c rune) bool { return !allowed(c) })
}
