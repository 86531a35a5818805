package segment

import (
	"context"
	"errors"
	"io"
	"math"
	"sort"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

func (s *Segment) MaxTimestamp(ctx context.Context) (int64, error) {
	s.mu.Lock()
	unknown := s.sum.End.Position == 0 && s.end.Position > longReadStep
	s.mu.Unlock()
	if unknown {
		if latest, ok := s.peekMaxTimestamp(); ok {
			return latest, nil
		}
	}
	sum, err := s.Describe(ctx)
	return sum.MaxTime, err
}

// OffsetAt finds the first offset in [from, until) whose timestamp is at least the given one.
// If damage could hide it, it returns where the damage starts, so that a reader runs into that.
func (s *Segment) OffsetAt(ctx context.Context, timestamp, from, until int64) (offset int64, found bool, err error) {
	offset, err = s.FirstDated(ctx, timestamp, from, until, OnlyShown)
	if IsDamage(err) {
		return offset, true, nil
	}
	return offset, err == nil && offset < until, err
}

// sight says whether a search takes in markers and aborted records.
type sight bool

const (
	OnlyShown  sight = false
	withHidden sight = true
)

// FirstDated returns the first offset in [from, until) whose timestamp is at least the given one, or
// else until. With a *DamageError it returns where the damage starts.
func (s *Segment) FirstDated(ctx context.Context, timestamp, from, until int64, sees sight) (int64, error) {
	latest, err := s.MaxTimestamp(ctx)
	if err != nil || latest < timestamp || min(until, s.Limit().Offset) <= from {
		return until, err
	}
	var w Walker
	defer w.Release()
	if err := w.startBeforeDate(ctx, s, timestamp, from); err != nil {
		return until, err
	}
	if w.fromIndex {
		from = max(from, w.at.Offset+1)
	}
	for long := s.NewLongRead("searching"); err == nil; {
		var b record.Batch
		if b, err = w.NextBatch(from, until); err != nil {
			break
		}
		if b.MaxTimestamp() >= timestamp && sees == withHidden {
			w.Open(b)
		} else if b.MaxTimestamp() >= timestamp {
			err = w.Decode(b)
		}
		for w.decoder.Next(&w.record) {
			if w.record.Timestamp >= timestamp && w.record.Offset >= from {
				return min(w.record.Offset, until), nil
			}
		}
		if err == nil {
			err = w.Undecodable()
		}
		if err == nil {
			err = long.Step(ctx, w.at.Position)
		}
	}
	if d, ok := errors.AsType[*DamageError](err); ok {
		return max(d.from.Offset, from), err
	} else if errors.Is(err, io.EOF) {
		return until, nil
	}
	return until, err
}

// startBeforeDate moves to a batch shortly before offset from, or further on if the time index shows
// that all records up to there are dated before timestamp.
func (w *Walker) startBeforeDate(ctx context.Context, s *Segment, timestamp, from int64) error {
	if err := s.Prepare(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	times, reached := s.times, s.sum.MaxTimeOffset
	s.mu.Unlock()
	split, err := s.search(times, 0, timestamp)
	if err != nil {
		return err
	}
	if split.HasFrom {
		reached = s.Base + split.From[1]
	}
	// The time index gets its entries when the offset index does. So up to the
	// last offset entry before reached, every timestamp is too small.
	return w.StartNear(ctx, s, max(reached, from))
}

// peekMaxTimestamp finds the largest timestamp of a segment that has no summary, such as
// a broker's, without indexing it. It takes the last entry of Kafka's time index, and
// reports whether the log, from about that entry to the end, agrees.
func (s *Segment) peekMaxTimestamp() (int64, bool) {
	fsys := s.home.FS
	times, err := index.ReadAll(fsys, s.PathOf(datadir.TimesSuffix), timeLayout)
	if err != nil || len(times) == 0 {
		return 0, false
	}
	lastEntry := times[len(times)-1]
	offsets, _ := index.ReadAll(fsys, s.PathOf(datadir.OffsetsSuffix), offsetLayout)
	sc := scanner{seg: s, limit: s.Limit()}
	defer sc.release()
	var position int64
	for _, e := range offsets {
		if e[0] <= lastEntry[1] {
			position = e[1]
		}
	}
	latest := int64(record.NoTimestamp)
	for position < sc.limit.Position {
		b, flaw, err := sc.batchAt(position)
		if flaw != nil || err != nil {
			return 0, false
		}
		latest, position = max(latest, b.MaxTimestamp()), position+int64(len(b))
	}
	return latest, latest == lastEntry[0]
}

// locateBatch returns where the batch that covers offset starts, or else the next one.
// lowerEnd is the position after the last batch that has a lower offset.
func (s *Segment) locateBatch(ctx context.Context, offset int64) (start place, lowerEnd int64, err error) {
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
	fault := vfs.Guard(func() {
		b, flaw := w.NextBatch(offset, math.MaxInt64)
		first := offset
		if d, ok := errors.AsType[*DamageError](flaw); ok {
			start, first = d.from, d.from.Offset
		} else if flaw == nil {
			start, first = w.batchAt, b.FirstOffset()
		} else if start = w.at; !errors.Is(flaw, io.EOF) {
			err = flaw
		}
		if lowerEnd = start.Position; first < offset {
			lowerEnd = w.at.Position
		}
	})
	return start, lowerEnd, errors.Join(err, fault)
}

// OffsetAtByte returns where the batch that has a byte of the log starts, or else the last batch.
func (s *Segment) OffsetAtByte(ctx context.Context, position int64) (offset int64, err error) {
	offset = s.Base
	sort.Search(int(s.Limit().Offset-s.Base), func(i int) bool {
		start, _, failure := s.locateBatch(ctx, s.Base+int64(i))
		if err = errors.Join(err, failure); start.Position <= position {
			offset = max(offset, start.Offset)
		}
		return start.Position > position
	})
	return offset, err
}

// PositionOf returns the byte at which the batch that covers offset starts, or else the next batch.
func (s *Segment) PositionOf(ctx context.Context, offset int64) (int64, error) {
	start, _, err := s.locateBatch(ctx, offset)
	return start.Position, err
}
