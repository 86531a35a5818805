package segment

import (
	"context"
	"errors"
	"math"

	"topicfs/index"
	"topicfs/internal/data/record"
)

// Kafka's time index has only the largest timestamp so far. That finds a period's records while they
// are in order of date, and says nothing of one that is dated earlier than those before it. So from
// the first such record on, a segment is cut into blocks, and its date index has the earliest and the
// latest date of each. A segment that is in order needs no date index.

// dateBlockSize is the least number of bytes of log in a block, 64 KiB by default.
func (s *Segment) dateBlockSize() int64 { return 16 * s.home.Settings().IndexIntervalBytes }

// dateLayout is the offset at which a block ends less the base, its earliest date and its latest.
var dateLayout = index.Layout{4, 8, 8}

// contents is what only decoding tells of a segment's records, hidden ones too. Appends keep it up to
// date. For a log that was written elsewhere, it is worked out when it is first needed.
type contents struct {
	// End is how far the log has been taken in.
	End   place        `json:"end"`
	Dates record.Dates `json:"dates"`
	// Tombstones means that some record has no value.
	Tombstones bool `json:"tombstones,omitempty"`

	// The rest is used once Dates is unordered. The records below OrderedTo are in order.
	OrderedTo int64 `json:"ordered_to,omitempty"`
	// Block has the dates of the last block, which starts at BlockStart and has no index entry yet.
	Block      record.Dates `json:"block,omitzero"`
	BlockStart place        `json:"block_start,omitzero"`
	Index      index.Extent `json:"index,omitzero"`
}

// noteContents takes in the batch between two places. It does nothing unless that is the next one.
// The caller holds mu.
func (s *Segment) noteContents(from, to place, tally record.Tally) {
	c := &s.sum.Contents
	if c.End.Position != from.Position {
		return
	}
	wasOrdered := !c.Dates.Unordered
	c.End = to
	c.Dates.Join(tally.Dates)
	c.Tombstones = c.Tombstones || tally.NullValues > 0
	if !c.Dates.Unordered {
		return
	}
	if wasOrdered {
		c.OrderedTo, c.BlockStart = from.Offset, from
	}
	c.Block.Join(tally.Dates)
	if c.Block.Any && to.Position-c.BlockStart.Position >= s.dateBlockSize() {
		s.dates.Append(index.Entry{to.Offset - s.Base, c.Block.Earliest, c.Block.Latest})
		c.Block, c.BlockStart = record.Dates{}, to
	}
}

// knownContents returns the contents so far, and whether that is all.
func (s *Segment) knownContents() (_ contents, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sum.Contents, s.sum.Contents.End.Position >= s.end.Position
}

// Contents describes all of the segment's records, and first reads those that it knows nothing of.
// If ctx ends that, the next call goes on.
func (s *Segment) Contents(ctx context.Context) (contents, error) {
	for {
		known, whole := s.knownContents()
		if whole {
			return known, nil
		}
		if err := s.Prepare(ctx); err != nil {
			return known, err
		}
		if err := s.readContents(ctx); err != nil {
			return known, err
		}
	}
}

// readContents takes in the batches from where the contents end. Several callers may do so at once.
func (s *Segment) readContents(ctx context.Context) error {
	known, _ := s.knownContents()
	var w Walker
	defer w.Release()
	w.start(s, known.End)
	defer s.home.owner.SaveSoon(s)
	long := s.NewLongRead("reading dates")
	for w.at.Position < w.limit.Position {
		from := w.at
		if err := long.Step(ctx, from.Position); err != nil {
			return err
		}
		b, tally, err := w.tallyNext()
		if err != nil && !IsDamage(err) {
			return err
		}
		s.mu.Lock()
		if err != nil {
			s.noteContents(from, w.at, record.Tally{Dates: datesOfDamage(s.sum.Contents.Dates)})
		} else {
			s.noteDecoded(from, w.at, b, tally)
		}
		s.mu.Unlock()
	}
	return nil
}

// datesOfDamage stands for the dates of records that cannot be read. It puts them in every period that
// reaches past the records before them, so that a reader of that period runs into the damage.
func datesOfDamage(before record.Dates) record.Dates {
	dates := record.Dates{Any: true, Earliest: record.NoTimestamp, Latest: math.MaxInt64, Unordered: true}
	if before.Any && before.Unordered {
		dates.Earliest = before.Earliest
	} else if before.Any {
		dates.Earliest = before.Latest
	}
	return dates
}

// Run is offsets of one segment that may have records of some period. If it is mixed, it may
// have other records too.
type Run struct {
	From, To int64
	Mixed    bool
}

// appendRun adds a run that follows the others, unless it is empty.
func appendRun(runs []Run, next Run) []Run {
	if next.From >= next.To {
		return runs
	}
	if last := len(runs) - 1; last >= 0 && runs[last].To == next.From && runs[last].Mixed == next.Mixed {
		runs[last].To = next.To
		return runs
	}
	return append(runs, next)
}

// RunsOf returns the runs that have the segment's share of a range. Outside them no record belongs to it.
func (s *Segment) RunsOf(ctx context.Context, r record.Range) ([]Run, error) {
	r.From, r.To = max(r.From, s.Base), min(r.To, s.Limit().Offset)
	all := appendRun(nil, Run{From: r.From, To: r.To})
	if r.Period == record.AllTime || r.From >= r.To {
		return all, nil
	}
	c, err := s.Contents(ctx)
	switch {
	case err != nil || !r.Period.MayHaveSome(c.Dates):
		return nil, err
	case r.Period.HasAll(c.Dates):
		return all, nil
	case !c.Dates.Unordered:
		return s.orderedRun(ctx, r, c.Dates)
	}
	ordered := r
	ordered.To = min(r.To, c.OrderedTo)
	runs, err := s.orderedRun(ctx, ordered, c.Dates)
	if err != nil {
		return nil, err
	}
	return s.appendBlocks(ctx, runs, r, c)
}

// orderedRun is runsOf for offsets whose records are in order, and dated within bounds.
func (s *Segment) orderedRun(ctx context.Context, r record.Range, bounds record.Dates) ([]Run, error) {
	found := Run{From: r.From, To: r.To}
	var err error
	if r.Period.Since > bounds.Earliest {
		found.From, err = s.FirstDated(ctx, r.Period.Since, r.From, r.To, withHidden)
	}
	if err == nil && !r.Period.Has(bounds.Latest) {
		found.To, err = s.FirstDated(ctx, r.Period.Until, found.From, r.To, withHidden)
	}
	if errors.As(err, new(*DamageError)) { // a reader must run into it, and may find more records after it
		return []Run{{From: found.From, To: r.To, Mixed: true}}, nil
	}
	return appendRun(nil, found), err
}

// appendBlocks adds the blocks that may have records of the range.
func (s *Segment) appendBlocks(ctx context.Context, runs []Run, r record.Range, c contents) ([]Run, error) {
	if err := s.Prepare(ctx); err != nil {
		return nil, err
	}
	at := max(r.From, c.OrderedTo)
	addBlock := func(end int64, dates record.Dates) {
		if r.Period.MayHaveSome(dates) {
			runs = appendRun(runs, Run{From: at, To: min(end, r.To), Mixed: !r.Period.HasAll(dates)})
		}
		at = max(at, end)
	}
	s.mu.Lock()
	blocks, indexed := s.dates, s.sum.Contents.End.Position >= c.End.Position
	s.mu.Unlock()
	if !indexed { // prepare has just found the index wrong, and started it again
		return s.RunsOf(ctx, r)
	}
	err := blocks.EachFrom(0, at-s.Base+1, func(e index.Entry) bool {
		addBlock(s.Base+e[0], record.Dates{Any: true, Earliest: e[1], Latest: e[2]})
		return at < r.To
	})
	if err != nil {
		return nil, s.indexFailed(err)
	}
	addBlock(r.To, c.Block)
	return runs, nil
}
