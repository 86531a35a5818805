package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Load reads the size and the summary of the log with a base offset.
func Load(h *Dir, base int64) (*Segment, error) {
	s := newSegment(h, base)
	if err := s.stat(); err != nil {
		return nil, err
	}
	return s, s.loadSummary()
}

// LoadAlone returns the segment in a file of any name. It must then be recovered.
func LoadAlone(h *Dir, info fs.FileInfo) (*Segment, error) {
	base, suffix, isNamed := datadir.ParseSegmentName(info.Name())
	s := newSegment(h, base)
	s.name.Store(&segmentNames{log: info.Name()})
	s.end.Position, s.modified = info.Size(), info.ModTime()
	if isNamed && suffix == datadir.LogSuffix {
		return s, nil
	}
	sc := scanner{seg: s, limit: s.end}
	defer s.file.Drop()
	defer sc.release()
	b, flaw, err := sc.batchAt(0)
	if flaw != nil || err != nil {
		return nil, fault.New(syscall.EINVAL, "%s does not start with a Kafka batch: %w", s.LogPath(), errors.Join(flaw, err))
	}
	s.Base, s.sum = b.FirstOffset(), emptySummary(b.FirstOffset())
	return s, nil
}

// HasFile is false for the empty segment that stands in a read-only directory with no log.
func (s *Segment) HasFile() bool { return s.name.Load().log != "" }

// EndBefore says that a loaded segment was synced whole, and that the next one starts at an offset.
func (s *Segment) EndBefore(next int64) {
	// A file that is shorter than its summary has lost bytes, which must read as damage.
	s.end = place{max(s.end.Position, s.sum.End.Position), next}
	if s.sum.End.Offset > next {
		s.sum = emptySummary(s.Base)
	} else {
		s.noteMissingTail()
	}
}

// WasScanned reports whether recovery has read the segment's log, which a whole summary spares it.
func (s *Segment) WasScanned() bool { return s.prepared.Load() }

// HasOtherNumber reports whether a loaded summary was written in a partition with another number.
func (s *Segment) HasOtherNumber() bool { return s.savedSize > 0 && s.sum.Partition != s.home.Number }

// CutOff truncates the log at a torn tail.
func (s *Segment) CutOff(torn *DamageError) error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	if err := f.Truncate(torn.from.Position); err != nil {
		return err
	}
	return f.Sync()
}

// KeepTail copies a torn tail to a file of its own, and returns that file's path.
func (s *Segment) KeepTail(torn *DamageError) (string, error) {
	return s.keep(fmt.Sprintf(".%d%s", torn.from.Position, datadir.TornSuffix), torn.from.Position, math.MaxInt64/2)
}

// KeepDamage copies damaged bytes to a file of their own, and returns that file's path.
func (s *Segment) KeepDamage(d *DamageError) (string, error) {
	// A later repair may meet damage at the same position, so the name has the offset too.
	return s.keep(fmt.Sprintf(".%d.%d%s", d.from.Offset, d.from.Position, datadir.DamagedSuffix), d.from.Position, d.to.Position-d.from.Position)
}

func (s *Segment) keep(suffix string, position, size int64) (string, error) {
	return s.PathOf(suffix), s.copyBytes(s.home.FS, s.PathOf(suffix), position, size)
}

func (s *Segment) copyBytes(fsys vfs.FS, path string, position, size int64) error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	return datadir.CopyToFile(fsys, path, io.NewSectionReader(f, position, size))
}

// MayBeGrowing reports whether a torn tail may be a write that another process has yet to finish.
func (s *Segment) MayBeGrowing(torn *DamageError) bool {
	info, err := s.home.FS.Stat(s.LogPath())
	return err == nil && info.Size() > torn.to.Position && torn.incomplete
}

// IsDerivedSuffix reports whether a suffix is that of a summary or an index.
func IsDerivedSuffix(suffix string) bool {
	return suffix == datadir.SummarySuffix || slices.ContainsFunc(new(summary).derivedFiles(), func(f derivedFile) bool { return f.suffix == suffix })
}

// RemoveDerivedAt removes the summary and the indexes that have a base offset in their names.
func RemoveDerivedAt(h *Dir, base int64) error { return newSegment(h, base).removeDerived() }

// Recovery is what is known, before any segment is read, of how much was synced.
type Recovery struct {
	HasState     bool  // the state file could be read
	Synced       int64 // its recovery point
	BrokerSynced int64 // Kafka's recovery point, for a partition with no state
}

// Recover indexes a segment that may have been unsynced, and returns its torn tail, if
// it has one. Its offsets must be below ceiling.
func (s *Segment) Recover(ctx context.Context, r Recovery, ceiling int64) (*DamageError, error) {
	size, synced := s.end.Position, min(r.Synced, ceiling)
	if s.sum.End.Position > size {
		s.sum = emptySummary(s.Base)
	}
	covered := s.sum.End
	if covered.Position == size && s.indexesLookWhole() {
		s.end = covered
		return nil, nil
	}
	s.end.Offset = max(synced, covered.Offset, min(r.BrokerSynced, ceiling))
	s.dropCleanPages(covered.Position)
	torn, err := s.buildIndexes(ctx, ceiling, func(d *DamageError) bool {
		switch atEnd := d.to.Position == size && ceiling == math.MaxInt64; {
		case d.from.Position < covered.Position:
			return false
		case !r.HasState:
			return atEnd && (d.incomplete || d.from.Offset >= r.BrokerSynced)
		case d.from.Offset < synced:
			return atEnd && d.incomplete
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if torn != nil && !r.HasState {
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
func (s *Segment) dropCleanPages(from int64) {
	if s.home.ReadOnly || s.home.FromBroker {
		return
	}
	if f, err := s.acquire(); err == nil {
		vfs.DropCleanPages(f, from)
		s.file.Release()
	}
}

// indexesLookWhole reports whether each index file has the size that the summary gives
// it, as after a clean stop. It reads none of them.
func (s *Segment) indexesLookWhole() bool {
	for _, file := range s.sum.derivedFiles() {
		var size int64
		if info, err := s.home.FS.Stat(s.PathOf(file.suffix)); err == nil {
			size = info.Size()
		}
		if size != int64(file.digest.Entries*file.layout.Width()) {
			return false
		}
	}
	return true
}

const SetAsideSuffix = ".0" + datadir.TornSuffix

// SetAside takes a segment out of the log, and keeps any bytes of it in a .torn file.
func (s *Segment) SetAside() error {
	if err := s.removeDerived(); err != nil {
		return err
	}
	if s.end.Position == 0 {
		return s.home.FS.Remove(s.LogPath())
	}
	return s.home.FS.Rename(s.LogPath(), s.PathOf(SetAsideSuffix))
}

// ResumeUpkeep catches up on what appends keep up to date, in a segment that recovery has just indexed.
func (s *Segment) ResumeUpkeep(ctx context.Context, end int64) error {
	// If a summary knew nothing of the contents, they wait for their first use. That could be a long read.
	if known, _ := s.knownContents(); known.End.Position >= s.savedSize {
		if _, err := s.Contents(ctx); err != nil {
			return err
		}
	}
	return s.measureEagerFormats(ctx, end)
}
