package engine

import "sync/atomic"

// bounds owns a partition's start and end, which everyone reads without a lock. Loading
// sets the fields, and after that each has the one writer named here.
//
// Its invariant: logEnd passes a record only once the record is in its segment, and
// firstOpen takes account of its transaction.
type bounds struct {
	// start is the first retained offset. The segment set moves it, under its mu.
	start atomic.Int64

	// These move under the appender's mu, also when it has the segment set skip ahead.
	logEnd    atomic.Int64 // the offset that the next record will get
	firstOpen atomic.Int64 // where the first open transaction starts, or NoEnd
	lastStamp atomic.Int64 // the last time given to a record

	home *home // never changes
}

// end returns the offset at which readers stop.
func (b *bounds) end() int64 {
	end := b.logEnd.Load()
	if first := b.firstOpen.Load(); first < end && !b.home.readUncommitted {
		return max(first, b.start.Load())
	}
	return end
}

// checkRange says whether [from, to) can be read. to may lie past the end.
func (b *bounds) checkRange(from, to int64) error {
	switch start, end := b.start.Load(), b.end(); {
	case from < start && b.home.startHint != "":
		return outOfRange(start, end, "offset %d is before the replica's start at @%d; %s", from, start, b.home.startHint)
	case from < start:
		return outOfRange(start, end, "offset %d was deleted; the oldest is @%d", from, start)
	case from > end:
		return pastTheEnd(from, start, end)
	case to < from:
		return outOfRange(start, end, "the range ends at offset %d, before it starts at %d", to, from)
	}
	return b.home.readable()
}

func pastTheEnd(offset, start, end int64) error {
	return outOfRange(start, end, "offset %d is past the end, which is @%d", offset, end)
}
