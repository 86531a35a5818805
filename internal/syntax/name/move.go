package name

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/sys/fault"
)

// ParseMove parses the point to which a cursor is to move. That is any point, with or without its @, and Ahead
// counts from the cursor. Like ParseDeletion it refuses a mistyped date, which would skip every record.
// It fails with EINVAL.
func ParseMove(s string, now time.Time) (Point, error) {
	s = strings.TrimPrefix(s, "@")
	count, isAhead := strings.CutPrefix(s, "+")
	var p Point
	var err error
	switch {
	case isAhead:
		p, err = parseNumber(Ahead, count, s)
	case hasMistypedDate(s, now):
		err = fmt.Errorf("%q begins like a date, but is no YYYYMMDD[hhmm[ss]] that exists", s)
	default:
		p, err = parsePoint(s, now)
	}
	if err != nil {
		return Point{}, fault.New(syscall.EINVAL, "%w; a cursor takes +COUNT, %s", err, pointForms)
	}
	return p, nil
}

// BeginsMove reports whether more text after s could make it a point for ParseMove, other than an offset.
func BeginsMove(s string) bool {
	s = strings.TrimPrefix(s, "@")
	for _, word := range []string{"start", "end", "+", "-", "ts=", "cursor="} {
		takesValue := strings.HasSuffix(word, "=")
		if strings.HasPrefix(word, s) || takesValue && strings.HasPrefix(s, word) {
			return true
		}
	}
	return false
}
