package node

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"syscall"

	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
)

// cursorTarget returns the offset that a point means for one partition's cursor, which is at from. It fails if
// the partition lacks that offset.
func cursorTarget(ctx context.Context, owner backend.Partition, point name.Point, from int64) (int64, error) {
	offset := point.N
	if point.Kind == name.Ahead {
		offset = from + min(point.N, math.MaxInt64-from)
	}
	if point.Kind == name.Offset || point.Kind == name.Ahead { // These need no records, which a cluster would have to send first.
		return offset, owner.CheckCursor(offset)
	}
	p, err := recordsOf(ctx, owner)
	if err != nil {
		return 0, err
	}
	offset, err = point.Resolve(ctx, p)
	if err != nil {
		return 0, err
	}
	return offset, owner.CheckCursor(offset)
}

// canBecomePoint reports whether more bytes could make a good point of a text that a partition has refused with err.
func canBecomePoint(ctx context.Context, owner backend.Partition, text string, err error) bool {
	offset, parseErr := strconv.ParseUint(strings.TrimPrefix(text, "@"), 10, 63)
	if parseErr != nil {
		return name.BeginsMove(text)
	}
	return errors.Is(err, syscall.ERANGE) && canGrowIntoRange(ctx, owner, int64(offset))
}

// canGrowIntoRange reports whether more digits after those of offset could give an offset that the partition has.
func canGrowIntoRange(ctx context.Context, owner backend.Partition, offset int64) bool {
	if offset == 0 { // A 0 is far more often a whole offset than a leading zero.
		return false
	}
	status, err := owner.Status(ctx)
	if err != nil {
		return false
	}
	// Each step takes a digit off the bounds, because adding a digit to offset could overflow.
	for start, end := status.Start/10, status.End/10; end > 0; start, end = start/10, end/10 {
		if start <= offset && offset <= end {
			return true
		}
	}
	return false
}
