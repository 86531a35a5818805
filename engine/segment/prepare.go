package segment

import (
	"context"
	"errors"
	"fmt"

	"topicfs/internal/data/datadir"
)

// Prepare makes the indexes usable: it checks them against the summary on first
// use, and builds whatever is missing or wrong. An interrupted call keeps its progress.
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

// lockPrepared takes busy and prepares the segment. If that fails, it lets busy go.
func (s *Segment) lockPrepared() error {
	s.busy.Lock()
	err := s.prepareLocked(context.Background())
	if err != nil {
		s.busy.Unlock()
	}
	return err
}

func (s *Segment) prepareLocked(ctx context.Context) error {
	if s.prepared.Load() {
		return nil
	}
	if err := s.Usable(); err != nil {
		return err
	}
	end := s.Limit()
	// Damage after the segment's last offset has cost no record, so the log just ends there.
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

// noteMissingTail reports whether offsets are missing at the segment's end, because the next
// file is lost or this one was cut between batches. It then makes the log seem one byte
// longer than its file, so that a reader meets damage there and does not skip them.
func (s *Segment) noteMissingTail() bool {
	s.mu.Lock()
	have, want := s.sum.End, s.end
	missing := have.Position == want.Position && have.Offset < want.Offset && s.home.Gaps() != GapsAnywhere
	if missing {
		s.end.Position++
	}
	s.mu.Unlock()
	if missing {
		s.home.Report(fmt.Errorf("offsets %d to %d are unreadable, because %s is missing, or the segment before it was cut short",
			have.Offset, want.Offset-1, s.home.PathOf(datadir.SegmentName(have.Offset)+datadir.LogSuffix)))
	}
	return missing
}

// buildIndexes indexes the log from where the summary ends. Offsets must be below
// ceiling. If isTail is true of some damage, the segment ends there, and that damage
// is returned. The caller holds busy, or is loading the partition.
func (s *Segment) buildIndexes(ctx context.Context, ceiling int64, isTail func(*DamageError) bool) (*DamageError, error) {
	if err := s.openIndexes(); err != nil {
		return nil, err
	}
	from, long := s.sum.End, s.NewLongRead("indexing")
	sc := scanner{seg: s, at: from, limit: s.Limit(), ceiling: ceiling, indexing: true}
	defer sc.release()
	interval := s.home.Settings().IndexIntervalBytes
	var tail *DamageError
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
			tail, s.end.Position = d, d.from.Position
		default:
			s.skipDamage(d)
		}
		s.mu.Unlock()
		if damaged && tail == nil {
			s.home.Report(s.home.NoteDamage(d))
		}
	}
	if s.sum.End != from {
		s.mu.Lock()
		s.indexTime()
		s.mu.Unlock()
		s.flushIndexes()
		s.home.owner.SaveSoon(s)
	}
	return tail, nil
}

// skipDamage moves the summary's end past damage. The caller holds mu.
func (s *Segment) skipDamage(d *DamageError) {
	if s.sum.DamagedAt < 0 {
		s.sum.DamagedAt = d.from.Position
	}
	s.sum.End = d.to
	if s.resizedAt != 0 {
		s.resizedAt = s.home.revision.Add(1)
	}
}

// openIndexes loads the indexes, if they match the summary's digests. If not, it
// starts over with empty ones and an empty summary.
func (s *Segment) openIndexes() error {
	var problem error
	if s.distrusted.Swap(false) {
		problem = errors.New("one failed while in use")
	} else if s.offsets != nil {
		return nil
	} else if s.sum.End.Position > 0 {
		if problem = s.loadIndexes(); problem == nil {
			return nil
		}
	}
	for _, x := range s.indexes(nil) {
		x.Close()
	}
	if err := s.removeDerived(); err != nil {
		s.distrusted.Store(true)
		return err
	}
	if problem != nil {
		if !s.home.ReadOnly {
			_ = s.home.Sync() // a crash must not bring the old summary back, but reads can go on
		}
		s.home.Report(fmt.Errorf("rebuilding the indexes of %s; no record is lost: %w", s.LogPath(), problem))
	}
	s.mu.Lock()
	if problem != nil && s.resizedAt == 0 {
		s.resizedAt = -1 // views may rely on the old sizes, so skipDamage must tell them of a change
	}
	s.sum, s.savedSize = emptySummary(s.Base), 0
	s.startIndexes()
	s.mu.Unlock()
	s.createKafkaIndexes()
	return nil
}
