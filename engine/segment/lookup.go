package segment

import (
	"context"
	"errors"
	"io"
	"sort"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// MaxTimestamp returns the largest timestamp in the segment, or -1 if it has none.
func (s *Segment) MaxTimestamp(ctx context.Context) (int64, error) {
	s.mu.Lock()
	isCostlyToIndex := s.sum.End.Position == 0 && s.end.Position > longReadStep
	s.mu.Unlock()
	if isCostlyToIndex {
		if latest, ok := s.peekMaxTimestamp(); ok {
			return latest, nil
		}
	}
	facts, err := s.Describe(ctx)
	return facts.MaxTime, err
}

// peekMaxTimestamp finds the largest timestamp of a segment that has no summary, such as a Kafka broker's,
// without indexing it. It takes the last entry of the time index on disk, and reports whether the log agrees,
// from about that entry to the end.
func (s *Segment) peekMaxTimestamp() (int64, bool) {
	times, err := index.ReadAll(s.dir.FS, s.PathOf(datadir.TimesSuffix), timeLayout)
	if err != nil || len(times) == 0 {
		return 0, false
	}
	lastEntry := times[len(times)-1]
	offsets, _ := index.ReadAll(s.dir.FS, s.PathOf(datadir.OffsetsSuffix), offsetLayout) // With no offset index, the whole log is read.
	var position int64
	for _, e := range offsets {
		if e[byOffset] <= lastEntry[timeOffset] {
			position = e[byPosition]
		}
	}
	sc := scanner{seg: s, limit: s.Limit()}
	defer sc.release()
	latest := int64(record.NoTimestamp)
	for position < sc.limit.Position {
		b, flaw, err := sc.batchAt(position)
		if flaw != nil || err != nil {
			return 0, false
		}
		latest = max(latest, b.MaxTimestamp())
		position += int64(len(b))
	}
	return latest, latest == lastEntry[timeMax]
}

// OffsetAt finds the first offset in [from, until) whose timestamp is at least the given one. If damage
// could hide that record, it returns where the damage starts, so that a reader runs into it.
func (s *Segment) OffsetAt(ctx context.Context, timestamp, from, until int64) (offset int64, found bool, err error) {
	offset, err = s.FirstDated(ctx, timestamp, from, until, OnlyShown)
	if IsDamage(err) {
		return offset, true, nil
	}
	return offset, err == nil && offset < until, err
}

// Visibility says which records a search considers.
type Visibility bool

const (
	// OnlyShown considers the records that readers see.
	OnlyShown Visibility = false
	// withHidden also considers markers, and the records of aborted and open transactions.
	withHidden Visibility = true
)

// FirstDated returns the first offset in [from, until) whose timestamp is at least the given one, or else
// until. If it fails with a *DamageError, it returns the offset at which the damage starts.
func (s *Segment) FirstDated(ctx context.Context, timestamp, from, until int64, visible Visibility) (int64, error) {
	latest, err := s.MaxTimestamp(ctx)
	if err != nil || latest < timestamp || min(until, s.Limit().Offset) <= from {
		return until, err
	}
	var w Walker
	defer w.Release()
	if err := w.startBeforeDate(ctx, s, timestamp, from); err != nil {
		return until, err
	}
	if w.fromIndex { // The batch that the index names cannot have the answer, so damage in it must not stop the search.
		from = max(from, w.at.Offset+1)
	}
	offset, err := w.findDated(ctx, timestamp, from, until, visible)
	if d, ok := errors.AsType[*DamageError](err); ok {
		return max(d.from.Offset, from), err
	} else if errors.Is(err, io.EOF) {
		return until, nil
	}
	return offset, err
}

// startBeforeDate moves to a batch shortly before the offset from, or further on if the time index shows
// that all records up to there are dated before timestamp.
func (w *Walker) startBeforeDate(ctx context.Context, s *Segment, timestamp, from int64) error {
	if err := s.Prepare(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	times := s.times
	reached := s.sum.MaxTimeOffset
	s.mu.Unlock()
	split, err := s.search(times, timeMax, timestamp)
	if err != nil {
		return err
	}
	if split.HasFrom {
		reached = s.Base + split.From[timeOffset]
	}
	// The time index gets its entries at the same batches as the offset index. So every timestamp is too
	// small up to the offset index's last entry before reached.
	return w.StartNear(ctx, s, max(reached, from))
}

// findDated reads on to the first record in [from, until) whose timestamp is at least the given one, and
// returns its offset. With any error, io.EOF included, it returns until.
func (w *Walker) findDated(ctx context.Context, timestamp, from, until int64, visible Visibility) (int64, error) {
	long := w.seg.NewLongRead("searching")
	for {
		b, err := w.NextBatch(from, until)
		if err != nil {
			return until, err
		}
		if b.MaxTimestamp() >= timestamp {
			if visible == withHidden {
				w.Open(b)
			} else if err := w.Decode(b); err != nil {
				return until, err
			}
			for w.decoder.Next(&w.record) {
				if w.record.Timestamp >= timestamp && w.record.Offset >= from {
					return min(w.record.Offset, until), nil
				}
			}
			if err := w.Undecodable(); err != nil {
				return until, err
			}
		}
		if err := long.Step(ctx, w.at.Position); err != nil {
			return until, err
		}
	}
}

// locateBatch returns where the batch that covers offset starts, or else the next batch. Damage counts as a
// batch. lowerEnd is the position after the last batch that has any lower offset.
func (s *Segment) locateBatch(ctx context.Context, offset int64) (start Place, lowerEnd int64, err error) {
	if _, err := s.Describe(ctx); err != nil {
		return start, 0, err
	}
	if end := s.Limit(); offset >= end.Offset {
		return end, end.Position, nil
	}
	w := Walker{scanner: scanner{mapped: true}}
	defer w.Release()
	if err := w.StartNear(ctx, s, offset); err != nil {
		return start, 0, err
	}
	mappingErr := vfs.Guard(func() {
		var b record.Batch
		b, err = w.NextBatch(offset, record.NoEnd)
		firstOffset := offset
		start = w.at
		if d, ok := errors.AsType[*DamageError](err); ok {
			start, firstOffset = d.from, d.from.Offset
		} else if err == nil {
			start, firstOffset = w.batchStart, b.FirstOffset()
		}
		lowerEnd = start.Position
		if firstOffset < offset {
			lowerEnd = w.at.Position
		}
	})
	if IsDamage(err) || errors.Is(err, io.EOF) {
		err = nil
	}
	return start, lowerEnd, errors.Join(err, mappingErr)
}

// PositionOf returns the byte at which the batch that covers offset starts, or else the next batch.
func (s *Segment) PositionOf(ctx context.Context, offset int64) (int64, error) {
	start, _, err := s.locateBatch(ctx, offset)
	return start.Position, err
}

// OffsetAtByte returns the offset at which the batch that has a given byte of the log starts. Past the end
// of the log, it returns that of the last batch.
func (s *Segment) OffsetAtByte(ctx context.Context, position int64) (offset int64, err error) {
	offset = s.Base
	sort.Search(int(s.Limit().Offset-s.Base), func(i int) bool {
		start, _, failure := s.locateBatch(ctx, s.Base+int64(i))
		err = errors.Join(err, failure)
		if start.Position <= position {
			offset = max(offset, start.Offset)
		}
		return start.Position > position
	})
	return offset, err
}
