package tree

import (
	"context"
	"errors"
	"io"
	"math"
	"syscall"

	"topicfs/engine"
	"topicfs/internal/fault"
)

// A search for records that are out of order gives up after this much, so that an
// empty range stays cheap.
const (
	searchedRecords = 1 << 16
	searchedBytes   = 8 << 20
)

// explainPeriod says why the offsets [from, to), which stand for the times [since,
// until), may lack records of those times. It returns nil if they lack none.
func explainPeriod(p *engine.Partition, since, until, from, to int64) error {
	const cure = "a time range is the run of offsets from the first record at or after FROM to the first at or after TO; to pick by time alone, filter log.jsonl"
	empty, bounded := from == min(to, p.End()), until != math.MaxInt64
	offset, found, finished := to, false, true
	if empty && bounded && since < until {
		offset, found, finished = findDated(p, to, since, until)
	}
	switch {
	case found:
		return fault.New(syscall.ENODATA, "the range is empty although @%d is in its time, because the records are out of order: %s", offset, cure)
	case from == p.Start() && from > 0 && (empty || bounded):
		return fault.New(syscall.ENODATA, "the records before @%d were deleted, so any of them that were in this time range are not shown", from)
	case !finished:
		return fault.New(syscall.ENODATA, "the range is empty; if records after @%d are out of order, some may still be in its time: %s", offset, cure)
	}
	return nil
}

// findDated looks from an offset on for a record dated in [since, until). It returns
// where it stopped, and whether that was at such a record or at the end.
func findDated(p *engine.Partition, from, since, until int64) (offset int64, found, finished bool) {
	r, err := p.NewReader(from, p.End())
	if err != nil {
		return from, false, false
	}
	defer r.Close()
	for count, size := 0, 0; count < searchedRecords && size < searchedBytes; count++ {
		rec, err := r.Next(context.Background())
		if err != nil {
			return r.Offset(), false, errors.Is(err, io.EOF)
		}
		if since <= rec.Timestamp && rec.Timestamp < until {
			return rec.Offset, true, true
		}
		size += len(rec.Key) + len(rec.Value)
	}
	return r.Offset(), false, false
}
