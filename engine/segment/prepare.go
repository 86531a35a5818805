package segment

import (
	"context"
	"errors"
	"fmt"
)

// Prepare makes the indexes usable. At the first use it checks them against the summary, and it builds
// whatever is missing or wrong. If ctx ends first, the next call goes on from there.
func (s *Segment) Prepare(ctx context.Context) error {
	if s.prepared.Load() {
		return nil
	}
	if err := s.busy.Acquire(ctx); err != nil {
		return err
	}
	defer s.busy.Unlock()
	return s.prepareLocked(ctx)
}

// prepareLocked is Prepare for a caller that holds busy.
func (s *Segment) prepareLocked(ctx context.Context) error {
	if s.prepared.Load() {
		return nil
	}
	if err := s.Usable(); err != nil {
		return err
	}
	end := s.Limit()
	// Damage after the segment's last offset has cost no record, so the log simply ends there.
	isTail := func(d *DamageError) bool { return d.from.Offset >= end.Offset }
	for {
		if _, err := s.buildIndexes(ctx, end.Offset, isTail); err != nil {
			return err
		}
		if !s.noteMissingTail() {
			s.prepared.Store(true)
			return nil
		}
	}
}

// noteMissingTail reports whether offsets are missing at the segment's end, because the next file is lost
// or this one was cut between batches. It then makes the log seem one byte longer than its file, so that
// a reader meets damage there and does not skip the offsets silently.
func (s *Segment) noteMissingTail() bool {
	s.mu.Lock()
	have, want := s.sum.End, s.end
	missing := have.Position == want.Position && have.Offset < want.Offset && s.dir.Gaps() != GapsAnywhere
	if missing {
		s.end.Position++
	}
	s.mu.Unlock()
	if missing {
		s.dir.Report(fmt.Errorf("offsets %d to %d are unreadable, because %s is missing, or the segment before it was cut short",
			have.Offset, want.Offset-1, s.dir.PathOf(ordinaryNames(have.Offset).log)))
	}
	return missing
}

// buildIndexes indexes the part of the log that the summary does not cover. Offsets must be below ceiling.
// It goes past damage, unless isTail says that the segment ends there, and then it returns that damage.
// The caller holds busy, or is loading the partition.
func (s *Segment) buildIndexes(ctx context.Context, ceiling int64, isTail func(*DamageError) bool) (tail *DamageError, _ error) {
	if err := s.openIndexes(); err != nil {
		return nil, err
	}
	from := s.sum.End
	sc := scanner{seg: s, at: from, limit: s.Limit(), ceiling: ceiling, indexing: true}
	defer sc.release()
	long := s.NewLongRead("indexing")
	interval := s.dir.Settings().IndexIntervalBytes
	for tail == nil && sc.at.Position < sc.limit.Position {
		if err := long.Step(ctx, sc.at.Position); err != nil {
			return nil, err
		}
		b, err := sc.scan()
		d, damaged := errors.AsType[*DamageError](err)
		if err != nil && !damaged {
			return nil, err
		}
		s.mu.Lock()
		switch {
		case !damaged:
			s.indexBatch(b, interval)
		case isTail(d):
			tail = d
			s.end.Position = d.from.Position
		default:
			s.indexDamage(d)
		}
		s.mu.Unlock()
		if damaged && tail == nil {
			s.dir.Report(s.dir.NoteDamage(d))
		}
	}
	if s.sum.End != from {
		s.mu.Lock()
		s.indexTime()
		s.mu.Unlock()
		s.flushIndexes()
		s.dir.owner.SaveSoon(s)
	}
	return tail, nil
}

// indexDamage moves the summary's end past damage. The caller holds mu.
func (s *Segment) indexDamage(d *DamageError) {
	if s.sum.DamagedAt < 0 {
		s.sum.DamagedAt = d.from.Position
	}
	s.sum.End = d.to
	if s.wasRebuilt { // Open files may rely on sizes that were measured while these bytes were intact.
		s.resizedAt = s.dir.revision.Add(1)
	}
}

// openIndexes loads the indexes, unless they are open already. If they cannot be trusted, it starts over.
func (s *Segment) openIndexes() error {
	switch {
	case s.mustRebuild.Swap(false):
		return s.resetIndexes(errors.New("one failed while in use"))
	case s.offsets != nil:
		return nil
	case s.sum.End.Position == 0:
		return s.resetIndexes(nil)
	}
	if problem := s.loadIndexes(); problem != nil {
		return s.resetIndexes(problem)
	}
	return nil
}

// resetIndexes replaces the summary and the indexes by empty ones. It tells the user of the problem with
// the old ones, which is nil if the segment had no summary.
func (s *Segment) resetIndexes(problem error) error {
	closeAll(s.indexes(nil))
	if err := s.removeDerived(); err != nil {
		s.mustRebuild.Store(true)
		return err
	}
	if problem != nil && !s.isReplaced() { // The indexes of the log that has replaced this one are not at fault.
		if !s.dir.ReadOnly {
			_ = s.dir.Sync() // A crash must not bring the old summary back. If the sync fails, reads can still go on.
		}
		s.dir.Report(fmt.Errorf("rebuilding the indexes of %s; no record is lost: %w", s.LogPath(), problem))
	}
	s.mu.Lock()
	s.wasRebuilt = s.wasRebuilt || problem != nil
	s.sum = emptySummary(s.Base)
	s.savedSize = 0
	s.startIndexes()
	s.mu.Unlock()
	s.createKafkaIndexes()
	return nil
}
