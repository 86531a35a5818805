package engine

import (
	"context"
	"errors"
	"fmt"
	"io"

	"topicfs/index"
	"topicfs/internal/format"
)

// prepare makes the indexes usable: it checks them against the summary on first
// use, and builds whatever is missing or wrong. An interrupted call keeps its progress.
func (s *segment) prepare(ctx context.Context) error {
	if s.prepared.Load() {
		return nil
	}
	if err := s.busy.enter(ctx); err != nil {
		return err
	}
	defer s.busy.leave()
	return s.prepareLocked(ctx)
}

// lockPrepared takes busy, on a segment that is prepared.
func (s *segment) lockPrepared() error {
	s.busy.wait()
	err := s.prepareLocked(context.Background())
	if err != nil {
		s.busy.leave()
	}
	return err
}

func (s *segment) prepareLocked(ctx context.Context) error {
	if s.prepared.Load() {
		return nil
	}
	if err := s.usable(); err != nil {
		return err
	}
	end := s.limit()
	// Bytes after the last offset that the segment can hold are no records.
	isTail := func(d *damage) bool { return d.from.Offset >= end.Offset }
	for {
		if _, err := s.survey(ctx, end.Offset, isTail); err != nil {
			return err
		}
		if !s.noteMissingTail() {
			s.prepared.Store(true)
			return nil
		}
	}
}

// noteMissingTail makes records that are gone without a trace, with a lost file
// or a cut between batches, read as damage: as one lost byte at the log's end.
func (s *segment) noteMissingTail() bool {
	s.mu.Lock()
	have, want := s.sum.End, s.end
	missing := have.Position == want.Position && have.Offset < want.Offset && s.p.abutting.Load()
	if missing {
		s.end.Position++
	}
	s.mu.Unlock()
	if missing {
		s.p.report(fmt.Errorf("offsets %d to %d are unreadable, because %s is missing, or the segment before it was cut short",
			have.Offset, want.Offset-1, s.p.path(segmentName(have.Offset)+logSuffix)))
	}
	return missing
}

// survey indexes the log from where the summary ends. Offsets must be below
// ceiling. The segment ends early at the first damage for which isTail holds,
// which is returned. The caller holds busy.
func (s *segment) survey(ctx context.Context, ceiling int64, isTail func(*damage) bool) (*damage, error) {
	if err := s.openIndexes(); err != nil {
		return nil, err
	}
	from, pass := s.sum.End, s.p.newPass("indexing", s)
	sc := scanner{seg: s, at: from, limit: s.limit(), ceiling: ceiling, surveying: true}
	defer sc.release()
	interval := s.p.settings().IndexIntervalBytes
	var tail *damage
	for tail == nil && sc.at.Position < sc.limit.Position {
		if err := pass.step(ctx, sc.at.Position); err != nil {
			return nil, err
		}
		b, err := sc.scan()
		d, damaged := errors.AsType[*damage](err)
		if err != nil && !damaged {
			return nil, err
		}
		s.mu.Lock()
		switch {
		case !damaged:
			s.index(b, interval)
		case isTail(d):
			tail, s.end.Position = d, d.from.Position
		default:
			s.skipDamage(d)
		}
		s.mu.Unlock()
		if damaged && tail == nil {
			s.p.report(s.p.noteDamage(d))
		}
	}
	if s.sum.End != from {
		s.mu.Lock()
		s.indexTime()
		s.mu.Unlock()
		s.flushIndexes()
		s.p.saveSoon(s)
	}
	return tail, nil
}

// skipDamage makes the summary cover bytes that are no batch. The caller holds mu.
func (s *segment) skipDamage(d *damage) {
	if s.sum.DamagedAt < 0 {
		s.sum.DamagedAt = d.from.Position
	}
	s.sum.End = d.to
	if s.reshapedAt != 0 {
		s.reshapedAt = s.p.revision.Add(1)
	}
}

// openIndexes loads the indexes that the summary vouches for. If it cannot, it
// starts over with empty ones and an empty summary.
func (s *segment) openIndexes() error {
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
		if !s.p.store.readOnly {
			_ = s.p.syncDir() // so that the old summary stays gone; it reports a failure, and reads go on
		}
		s.p.report(fmt.Errorf("rebuilding the indexes of %s; no record is lost: %w", s.logPath(), problem))
	}
	s.mu.Lock()
	if problem != nil && s.reshapedAt == 0 {
		s.reshapedAt = -1 // views have used the old sizes, and damage would change them
	}
	s.sum, s.savedSize = emptySummary(s.base), 0
	s.startIndexes()
	s.mu.Unlock()
	s.createKafkaIndexes()
	return nil
}

func (s *segment) newIndex(suffix string, layout index.Layout) *index.Index {
	return index.New(s.p.fs, s.p.store.mappings, s.path(suffix), layout)
}

// startIndexes makes empty indexes. The caller holds mu, or has not shared s.
func (s *segment) startIndexes() {
	s.offsets = s.newIndex(offsetsSuffix, offsetLayout)
	s.times = s.newIndex(timesSuffix, timeLayout)
	s.gaps = s.newIndex(gapsSuffix, gapLayout)
	s.measures = nil
	for _, f := range format.Rendered() {
		if f.Size != nil {
			s.measures = append(s.measures, s.newMeasure(f, place{0, s.base}))
		}
	}
}

// derivedFile is an index as a summary knows it.
type derivedFile struct {
	suffix string
	layout index.Layout
	extent index.Extent
}

// derivedFiles lists the offset, time and gap indexes, then one for each rendered format.
func (sum *summary) derivedFiles() []derivedFile {
	files := []derivedFile{
		{offsetsSuffix, offsetLayout, sum.Offsets},
		{timesSuffix, timeLayout, sum.Times},
		{gapsSuffix, gapLayout, sum.Gaps},
	}
	for _, f := range format.Rendered() {
		files = append(files, derivedFile{measureSuffix(f), measureLayout, sum.Measures[f.Name].Index})
	}
	return files
}

func (s *segment) loadIndexes() error {
	var loaded []*index.Index
	for _, file := range s.sum.derivedFiles() {
		x := s.newIndex(file.suffix, file.layout)
		loaded = append(loaded, x)
		if err := x.Load(file.extent, !s.p.store.readOnly); err != nil {
			for _, x := range loaded {
				x.Close()
			}
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets, s.times, s.gaps = loaded[0], loaded[1], loaded[2]
	for i, f := range format.Rendered() {
		m := s.newMeasure(f, place{0, s.base})
		if saved, ok := s.sum.Measures[f.Name]; ok {
			m.end, m.lastEntry, m.index = saved.End, saved.LastEntry, loaded[3+i]
		}
		s.measures = append(s.measures, m)
	}
	return nil
}

// removeDerived removes all of the segment's files but the log, the summary first.
func (s *segment) removeDerived() error {
	if s.p.store.readOnly {
		return nil
	}
	err := removeIfPresent(s.p.fs, s.path(summarySuffix))
	for _, file := range new(summary).derivedFiles() {
		if err == nil {
			err = removeIfPresent(s.p.fs, s.path(file.suffix))
		}
	}
	return err
}

// isEnd reports whether err is just the end of what there is to read.
func isEnd(err error) bool { return errors.Is(err, io.EOF) }
