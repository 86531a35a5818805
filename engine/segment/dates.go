package segment

import (
	"context"
	"math"

	"topicfs/index"
	"topicfs/internal/data/record"
)

// Kafka's time index has only the largest timestamp so far. That is enough to find the records of a period
// while they are in order of date, but says nothing of a record that is dated earlier than those before it.
// So from the first such record on, a segment is divided into blocks, and its date index has the earliest
// and the latest timestamp of each. A segment whose records are in order needs no date index.

// dateBlockSize returns how many bytes of log one entry of the date index covers at least, which is 64 KiB by default.
func (s *Segment) dateBlockSize() int64 { return 16 * s.dir.Settings().IndexIntervalBytes }

// Contents is what can be learned of a segment only by decoding its records, committed or not. Appends keep
// it up to date. For a log that was written elsewhere, it is worked out when it is first needed.
type Contents struct {
	// End is how much of the log the other fields describe.
	End   Place        `json:"end"`
	Dates record.Dates `json:"dates"`
	// Tombstones means that some record has no value.
	Tombstones bool `json:"tombstones,omitempty"`

	// OrderedTo is the offset below which the records are in order of date. It and the fields below are set
	// only once some record is out of order.
	OrderedTo int64 `json:"ordered_to,omitempty"`
	// Block has the timestamps of the records from BlockStart on, which have no entry in the date index yet.
	Block      record.Dates `json:"block,omitzero"`
	BlockStart Place        `json:"block_start,omitzero"`
	Index      index.Digest `json:"index,omitzero"`
}

// noteContents adds the batch between two places to the summary's Contents and to the date index. It does
// nothing unless those end where the batch starts. The caller holds mu.
func (s *Segment) noteContents(from, to Place, tally record.Tally) {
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

// knownContents returns the Contents as far as they are known, and whether they cover the whole log.
func (s *Segment) knownContents() (_ Contents, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sum.Contents, s.sum.Contents.End.Position >= s.end.Position
}

// Contents describes all of the segment's records. It first decodes those that the summary does not cover.
// If ctx ends meanwhile, the next call goes on from there.
func (s *Segment) Contents(ctx context.Context) (Contents, error) {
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

// readContents decodes the batches that the summary's Contents do not cover yet. Several callers may do so at once.
func (s *Segment) readContents(ctx context.Context) error {
	known, _ := s.knownContents()
	var w Walker
	defer w.Release()
	w.start(s, known.End)
	defer s.dir.owner.SaveSoon(s)
	long := s.NewLongRead("reading dates")
	for w.HasMoreLog() {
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

// datesOfDamage returns the dates to assume for records that cannot be read, given those of the records
// before them. They could be from any later time, so a reader of any such period must run into the damage.
func datesOfDamage(before record.Dates) record.Dates {
	dates := record.Dates{Any: true, Earliest: record.NoTimestamp, Latest: math.MaxInt64, Unordered: true}
	if before.Any && before.Unordered {
		dates.Earliest = before.Earliest
	} else if before.Any {
		dates.Earliest = before.Latest
	}
	return dates
}

// Run is a range of offsets [From, To) in one segment, in which records of some period of time may lie.
type Run struct {
	From, To int64
	// Mixed means that records from outside the period may lie there too, so each must be looked at.
	Mixed bool
}

// appendRun adds a run after the others, or joins it to the last if it can. It ignores an empty run.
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

// RunsOf returns, in order, the runs of offsets that have all of the segment's records within a range of offsets and dates.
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

// orderedRun is RunsOf for offsets whose records are in order of date, so there is one run at most. All their
// timestamps lie within bounds.
func (s *Segment) orderedRun(ctx context.Context, r record.Range, bounds record.Dates) ([]Run, error) {
	found := Run{From: r.From, To: r.To}
	var err error
	if r.Period.Since > bounds.Earliest {
		found.From, err = s.FirstDated(ctx, r.Period.Since, r.From, r.To, withHidden)
	}
	if err == nil && !r.Period.Has(bounds.Latest) {
		found.To, err = s.FirstDated(ctx, r.Period.Until, found.From, r.To, withHidden)
	}
	if IsDamage(err) { // A reader must run into the damage, and more records of the period may lie past it.
		return []Run{{From: found.From, To: r.To, Mixed: true}}, nil
	}
	return appendRun(nil, found), err
}

// appendBlocks adds a run for each block in the date index that may have records of the range.
func (s *Segment) appendBlocks(ctx context.Context, runs []Run, r record.Range, c Contents) ([]Run, error) {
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
	blocks := s.dates
	indexed := s.sum.Contents.End.Position >= c.End.Position
	s.mu.Unlock()
	if !indexed { // Prepare has just thrown away a damaged index, so the dates must be read again.
		return s.RunsOf(ctx, r)
	}
	err := blocks.EachFrom(dateEnd, at-s.Base+1, func(e index.Entry) bool {
		addBlock(s.Base+e[dateEnd], record.Dates{Any: true, Earliest: e[dateMin], Latest: e[dateMax]})
		return at < r.To
	})
	if err != nil {
		return nil, s.indexFailed(err)
	}
	addBlock(r.To, c.Block)
	return runs, nil
}
