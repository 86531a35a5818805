package name

import (
	"context"
	"math"
	"syscall"
	"time"

	"topicfs/internal/fault"
)

// Log is what a point is resolved against.
type Log interface {
	Start() int64
	End() int64
	OffsetAt(ctx context.Context, timestamp int64) (int64, error)
	Cursor(name string) (SavedOffset, error)
}

// SavedOffset is a cursor's value.
type SavedOffset struct {
	Offset int64     `json:"offset"`
	Saved  time.Time `json:"saved"`
	// Note is the metadata that a Kafka client committed with the offset.
	Note string `json:"note,omitempty"`
	// Group is the id of its consumer group, if that is too long for the name.
	Group string `json:"group,omitempty"`
}

// Resolve returns the offset that p means now. It may lie outside the log.
func (p Point) Resolve(ctx context.Context, log Log) (int64, error) {
	switch p.Kind {
	case Time:
		return log.OffsetAt(ctx, p.N)
	case Start:
		return log.Start(), nil
	case End:
		return log.End(), nil
	case Back:
		return max(log.End()-p.N, log.Start()), nil
	case Cursor:
		c, err := log.Cursor(p.Cursor)
		return c.Offset, err
	default:
		return p.N, nil
	}
}

// rangeEnd returns To, or ToAsTime if To is unlikely to be an offset: it lies beyond the log's end, and
// the log's offsets are too small to be mistaken for epoch times.
func (n Name) rangeEnd(log Log) *Point {
	const smallestEpoch = 1e9
	if n.ToAsTime != nil && log.End() < min(smallestEpoch, n.To.N) {
		return n.ToAsTime
	}
	return n.To
}

// Period returns the times that bound n; ok says that n starts at a time. If n does not end at a time,
// until is math.MaxInt64.
func (n Name) Period(log Log) (since, until int64, ok bool) {
	if to := n.rangeEnd(log); to != nil && to.Kind == Time {
		return n.From.N, to.N, n.From.Kind == Time
	}
	return n.From.N, math.MaxInt64, n.From.Kind == Time
}

// CheckTimes refuses times that no log could resolve.
func (n Name) CheckTimes(now time.Time) error {
	for _, p := range []*Point{&n.From, n.To} {
		if n.Follow && p != nil && p.Kind == Time && p.N > now.UnixMilli() {
			return fault.New(syscall.ERANGE, "%s is in the future, so it has no offset to follow from or to yet", time.UnixMilli(p.N).Format(time.RFC3339))
		}
	}
	if n.To != nil && n.From.Kind == Time && n.To.Kind == Time && n.To.N < n.From.N {
		return fault.New(syscall.ERANGE, "the range ends at an earlier time than it starts")
	}
	return nil
}

// Range returns the offsets that n means now. An open range ends at math.MaxInt64.
func (n Name) Range(ctx context.Context, log Log, now time.Time) (from, to int64, err error) {
	n.To = n.rangeEnd(log)
	if err := n.CheckTimes(now); err != nil {
		return 0, 0, err
	}
	from, err = n.From.Resolve(ctx, log)
	switch {
	case err != nil || n.To == nil:
		return from, math.MaxInt64, err
	case n.To.Kind == Ahead:
		return from, from + min(n.To.N, math.MaxInt64-from), nil
	}
	to, err = n.To.Resolve(ctx, log)
	return from, to, err
}

// Moves reports whether p may resolve to another offset after the log's oldest records are deleted.
func (p Point) Moves() bool { return p.Kind != Offset && p.Kind != Cursor }

// CheckCursor refuses what is no cursor's name.
func CheckCursor(s string) error {
	if !ValidCursor(s) || len(s) > longestCursor {
		return fault.New(syscall.EINVAL, "%.80q is no cursor name; one has 1 to 200 %s", s, cursorRule)
	}
	return nil
}
