package name

import (
	"context"
	"math"
	"syscall"
	"time"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Log is what a point is resolved against.
type Log interface {
	Start() int64
	End() int64
	OffsetAt(ctx context.Context, timestamp int64) (int64, error)
	OffsetAfterEarlier(ctx context.Context, timestamp, from int64) (int64, error)
	CursorOffset(name string) (int64, error)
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
		return log.CursorOffset(p.Cursor)
	default:
		return p.N, nil
	}
}

// ResolveEnd is Resolve for the end of a range. Records need not be in order of date, so a time resolves to
// the offset after the last record that is dated earlier.
func (p Point) ResolveEnd(ctx context.Context, log Log) (int64, error) {
	offset, err := p.Resolve(ctx, log)
	if err != nil || p.Kind != Time {
		return offset, err
	}
	return log.OffsetAfterEarlier(ctx, p.N, offset)
}

// Period returns the dates that n selects.
func (n Name) Period() record.Period {
	period := record.AllTime
	if n.From.Kind == Time {
		period.Since = max(n.From.N, 0) // Records with no date count as -1, and must stay out.
	}
	if n.To != nil && n.To.Kind == Time {
		period.Until = n.To.N
	}
	return period
}

// CheckTimes refuses times that no log could resolve.
func (n Name) CheckTimes(now time.Time) error {
	for _, p := range []*Point{&n.From, n.To} {
		if n.Follow && p != nil && p.Kind == Time && p.N > now.UnixMilli()+1 {
			return fault.New(syscall.ERANGE, "%s is in the future, so it has no offset to follow from or to yet", time.UnixMilli(p.N).Format(time.RFC3339))
		}
	}
	if n.To != nil && n.From.Kind == Time && n.To.Kind == Time && n.To.N < n.From.N {
		return fault.New(syscall.ERANGE, "the range ends at an earlier time than it starts")
	}
	return nil
}

// Range returns the records that n means now. An open range ends at math.MaxInt64.
func (n Name) Range(ctx context.Context, log Log, now time.Time) (r record.Range, err error) {
	if err := n.CheckTimes(now); err != nil {
		return r, err
	}
	r.Period = n.Period()
	r.From, err = n.From.Resolve(ctx, log)
	switch {
	case err != nil || n.To == nil:
		r.To = math.MaxInt64
	case n.To.Kind == Ahead:
		r.To = r.From + min(n.To.N, math.MaxInt64-r.From)
	default:
		r.To, err = n.To.ResolveEnd(ctx, log)
	}
	return r, err
}

// Moves reports whether p may resolve to another offset after the log's oldest records are deleted.
func (p Point) Moves() bool { return p.Kind != Offset && p.Kind != Cursor }

// CheckCursor fails with EINVAL unless s can be a cursor's name.
func CheckCursor(s string) error {
	if !isValidCursor(s) || len(s) > longestCursor {
		return fault.New(syscall.EINVAL, "%.80q is no cursor name; one has 1 to 200 %s", s, cursorRule)
	}
	return nil
}
