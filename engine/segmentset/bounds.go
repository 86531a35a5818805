package segmentset

import "sync/atomic"

// bounds is a partition's start and end, which everyone reads without a lock.
//
// The end passes a record only once that is in its segment, and once any transaction that it opens is counted.
type bounds struct {
	start     atomic.Int64 // moved under the set's mu
	logEnd    atomic.Int64 // moved by the one append that is under way
	firstOpen atomic.Int64 // likewise

	readUncommitted bool // never changes
}

// Start returns the first retained offset.
func (b *bounds) Start() int64 { return b.start.Load() }

// LogEnd returns the offset that the next record will get.
func (b *bounds) LogEnd() int64 { return b.logEnd.Load() }

// FirstOpen returns where the first open transaction starts, or NoEnd.
func (b *bounds) FirstOpen() int64 { return b.firstOpen.Load() }

// End returns the offset at which readers stop. That is the first open transaction's, unless they see uncommitted records.
func (b *bounds) End() int64 {
	end := b.logEnd.Load()
	if first := b.firstOpen.Load(); first < end && !b.readUncommitted {
		return max(first, b.start.Load())
	}
	return end
}

// SetLogEnd lets readers see the records below an offset.
func (b *bounds) SetLogEnd(offset int64) { b.logEnd.Store(offset) }

// SetFirstOpen must come before the SetLogEnd that passes the transaction's first record.
func (b *bounds) SetFirstOpen(offset int64) { b.firstOpen.Store(offset) }

// SetStart is for loading. After that, only Set.Replace and Set.SkipTo move the start.
func (b *bounds) SetStart(offset int64) { b.start.Store(offset) }

// CheckRange says whether [from, to) can be read. to may lie past the end.
func (set *Set) CheckRange(from, to int64) error {
	start, end := set.Start(), set.End()
	switch {
	case from < start && set.Shared.startHint != "":
		return OutOfRange(start, end, "offset %d is before the replica's start at @%d; %s", from, start, set.Shared.startHint)
	case from < start:
		return OutOfRange(start, end, "offset %d was deleted; the oldest is @%d", from, start)
	case from > end:
		return PastTheEnd(from, start, end)
	case to < from:
		return OutOfRange(start, end, "the range ends at offset %d, before it starts at %d", to, from)
	}
	return set.Dir.Readable()
}

// PastTheEnd returns the error for an offset above a partition's end.
func PastTheEnd(offset, start, end int64) error {
	return OutOfRange(start, end, "offset %d is past the end, which is @%d", offset, end)
}
