package engine

import (
	"context"
	"math"

	"topicfs/internal/datadir"
	"topicfs/internal/vfs"
)

// recover indexes a segment that may have been unsynced, and returns its torn tail, if
// it has one. Its offsets must be below ceiling.
func (s *segment) recover(ctx context.Context, r recovery, ceiling int64) (*DamageError, error) {
	size, synced := s.end.Position, min(r.synced, ceiling)
	if s.sum.End.Position > size {
		s.sum = emptySummary(s.base)
	}
	covered := s.sum.End
	if covered.Position == size && s.indexesLookWhole() {
		s.end = covered
		return nil, nil
	}
	s.end.Offset = max(synced, covered.Offset, min(r.brokerSynced, ceiling))
	s.dropCleanPages(covered.Position)
	torn, err := s.buildIndexes(ctx, ceiling, func(d *DamageError) bool {
		switch atEnd := d.to.Position == size && ceiling == math.MaxInt64; {
		case d.from.Position < covered.Position:
			return false
		case !r.hasState:
			return atEnd && (d.incomplete || d.from.Offset >= r.brokerSynced)
		case d.from.Offset < synced:
			return atEnd && d.incomplete
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if torn != nil && !r.hasState {
		sc := scanner{seg: s, limit: torn.to}
		zerosEnd, err := sc.skipZeros(torn.from.Position)
		if sc.release(); err != nil {
			return nil, err
		}
		torn.padding = zerosEnd == size
	}
	s.end = s.sum.End
	s.prepared.Store(true)
	return torn, nil
}

// dropCleanPages has recovery read what the disk holds. After a failed fsync the
// page cache keeps, as clean, bytes that were never written.
func (s *segment) dropCleanPages(from int64) {
	if s.home.readOnly || s.home.fromBroker {
		return
	}
	if f, err := s.acquire(); err == nil {
		vfs.DropCleanPages(f, from)
		s.file.Release()
	}
}

// indexesLookWhole reports whether each index file has the size that the summary gives
// it, as after a clean stop. It reads none of them.
func (s *segment) indexesLookWhole() bool {
	for _, file := range s.sum.derivedFiles() {
		var size int64
		if info, err := s.home.fs.Stat(s.path(file.suffix)); err == nil {
			size = info.Size()
		}
		if size != int64(file.digest.Entries*file.layout.Width()) {
			return false
		}
	}
	return true
}

// setAside takes a segment out of the log, and keeps any bytes of it in a .torn file.
func (s *segment) setAside() error {
	if err := s.removeDerived(); err != nil {
		return err
	}
	if s.end.Position == 0 {
		return s.home.fs.Remove(s.logPath())
	}
	return s.home.fs.Rename(s.logPath(), s.path(".0"+datadir.TornSuffix))
}
