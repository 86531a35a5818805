package segment

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// The functions in this file run while a partition loads. No other goroutine uses its segments then, so
// they change a segment without its locks.

// statSegment returns the segment for a log that exists, and knows only the file's size and time.
func statSegment(dir *Dir, base int64, names fileNames) (*Segment, error) {
	s := newSegment(dir, base, names)
	info, err := dir.FS.Stat(s.LogPath())
	if err != nil {
		return nil, err
	}
	s.end.Position, s.modified, s.loadedAs = info.Size(), info.ModTime(), stampOf(info)
	if dir.ReadOnly { // Later, the name may belong to another file.
		s.loadedAs.born, err = dir.FS.Born(s.LogPath())
	}
	return s, err
}

// Load reads the summary of the segment at a base offset. The caller must then call EndBefore or Recover,
// which settle where the segment ends.
func Load(dir *Dir, base int64) (*Segment, error) {
	s, err := statSegment(dir, base, ordinaryNames(base))
	if err != nil {
		return nil, err
	}
	return s, s.loadSummary()
}

// LoadAlone returns the segment in a single file, which may have any name. The caller must then call Recover.
func LoadAlone(dir *Dir, info fs.FileInfo) (*Segment, error) {
	base, suffix, hasBase := datadir.ParseSegmentName(info.Name())
	s := newSegment(dir, base, fileNames{log: info.Name()})
	s.end.Position, s.modified = info.Size(), info.ModTime()
	if hasBase && suffix == datadir.LogSuffix {
		return s, nil
	}
	// The name does not give the base offset, so it is taken from the first batch.
	sc := scanner{seg: s, limit: s.end}
	defer s.file.Drop()
	defer sc.release()
	b, flaw, err := sc.batchAt(0)
	if flaw != nil || err != nil {
		return nil, fault.New(syscall.EINVAL, "%s does not start with a Kafka batch: %w", s.LogPath(), errors.Join(flaw, err))
	}
	s.Base = b.FirstOffset()
	s.sum = emptySummary(s.Base)
	return s, nil
}

// HasOtherNumber reports whether the summary on disk was written under another partition number, which
// shows that the directory has been renamed or copied.
func (s *Segment) HasOtherNumber() bool { return s.savedSize > 0 && s.sum.Partition != s.dir.Number }

// EndBefore finishes loading a segment that is known to be synced, and so needs no recovery. next is the
// base of the segment after it.
func (s *Segment) EndBefore(next int64) {
	// A file that is shorter than its summary says has lost bytes, which must read as damage.
	s.end = Place{max(s.end.Position, s.sum.End.Position), next}
	if s.sum.End.Offset > next {
		s.sum = emptySummary(s.Base)
	} else {
		s.noteMissingTail()
	}
}

// Recovery says how much of a partition was synced, which tells the damage that a crash can cause from other damage.
type Recovery struct {
	// HasState means that the partition's state file could be read. Synced is the recovery point in it.
	HasState bool
	Synced   int64
	// BrokerSynced is the recovery point in Kafka's checkpoint, for a partition that has no state file.
	BrokerSynced int64
}

// Recover indexes a segment that may not have been synced. If a crash has torn its end, the segment ends
// before that, and Recover returns the torn bytes as damage. Offsets must be below ceiling, which is the
// next segment's base, or record.NoEnd for the last segment.
func (s *Segment) Recover(ctx context.Context, r Recovery, ceiling int64) (*DamageError, error) {
	size := s.end.Position
	if s.sum.End.Position > size {
		s.sum = emptySummary(s.Base)
	}
	covered := s.sum.End
	if covered.Position == size && s.indexesLookWhole() {
		s.end = covered
		return nil, nil
	}
	synced := min(r.Synced, ceiling)
	s.end.Offset = max(synced, covered.Offset, min(r.BrokerSynced, ceiling))
	s.dropCleanPages(covered.Position)
	isTorn := func(d *DamageError) bool {
		endsPartition := d.to.Position == size && ceiling == record.NoEnd
		switch {
		case d.from.Position < covered.Position: // A summary covers only synced bytes, which no crash can tear.
			return false
		case !r.HasState:
			return endsPartition && (d.incomplete || d.from.Offset >= r.BrokerSynced)
		case d.from.Offset < synced:
			return endsPartition && d.incomplete
		}
		return true
	}
	torn, err := s.buildIndexes(ctx, ceiling, isTorn)
	if err != nil {
		return nil, err
	}
	if torn != nil && !r.HasState {
		sc := scanner{seg: s, limit: torn.to}
		defer sc.release()
		zerosEnd, err := sc.skipZeros(torn.from.Position)
		if err != nil {
			return nil, err
		}
		torn.padding = zerosEnd == size
	}
	s.end = s.sum.End
	s.prepared.Store(true)
	return torn, nil
}

// WasScanned reports whether Recover had to read the log, because the summary did not cover all of it.
func (s *Segment) WasScanned() bool { return s.prepared.Load() }

// dropCleanPages empties the page cache from a position on, so that recovery reads what the disk really
// holds. After a failed fsync, the kernel keeps pages that were never written, and counts them as clean.
func (s *Segment) dropCleanPages(from int64) {
	if s.dir.ReadOnly || s.dir.FromBroker {
		return
	}
	if f, err := s.acquire(); err == nil {
		vfs.DropCleanPages(f, from)
		s.file.Release()
	}
}

// indexesLookWhole reports whether each index file has the size that the summary gives it, as after a
// clean stop. It reads none of them.
func (s *Segment) indexesLookWhole() bool {
	for _, file := range s.sum.indexFiles() {
		var size int64
		if info, err := s.dir.FS.Stat(s.PathOf(file.suffix)); err == nil {
			size = info.Size()
		}
		if size != int64(file.digest.Entries*file.layout.Width()) {
			return false
		}
	}
	return true
}

// ResumeUpkeep brings the dates and the rendered sizes of a recovered segment up to the offset end. Appends
// can keep those up to date only if they reach the end of the log.
func (s *Segment) ResumeUpkeep(ctx context.Context, end int64) error {
	// If the dates lagged behind even in the summary, reading them could take long, so it waits until they are needed.
	if known, _ := s.knownContents(); known.End.Position >= s.savedSize {
		if _, err := s.Contents(ctx); err != nil {
			return err
		}
	}
	for _, f := range format.Rendered() {
		if f.Size == nil {
			continue
		}
		px, err := s.positionIndex(ctx, f)
		if err != nil {
			return err
		}
		if _, err := px.extend(ctx, end); err != nil {
			return err
		}
	}
	return nil
}

// MayBeGrowing reports whether the torn end of a log may be a write that another process has yet to finish.
func (s *Segment) MayBeGrowing(torn *DamageError) bool {
	info, err := s.dir.FS.Stat(s.LogPath())
	return err == nil && info.Size() > torn.to.Position && torn.incomplete
}

// KeepTail copies the torn end of the log to a .torn file, for the user to inspect, and returns that file's path.
func (s *Segment) KeepTail(torn *DamageError) (string, error) {
	const allTheRest = math.MaxInt64 / 2
	path := s.PathOf(fmt.Sprintf(".%d%s", torn.from.Position, datadir.TornSuffix))
	return path, s.copyBytes(s.dir.FS, path, torn.from.Position, allTheRest, nil)
}

// CutOff durably truncates the log where its torn end begins.
func (s *Segment) CutOff(torn *DamageError) error {
	return s.withLog(func(f vfs.File) error {
		if err := f.Truncate(torn.from.Position); err != nil {
			return err
		}
		return f.Sync()
	})
}

// SetAsideSuffix ends the name of a log that recovery has taken out of its partition.
const SetAsideSuffix = ".0" + datadir.TornSuffix

// SetAside takes a segment that lies past the torn end of a partition out of it. Any bytes in the log
// are kept in a .torn file, for the user to inspect.
func (s *Segment) SetAside() error {
	if err := s.removeDerived(); err != nil {
		return err
	}
	if s.end.Position == 0 {
		return s.dir.FS.Remove(s.LogPath())
	}
	return s.dir.FS.Rename(s.LogPath(), s.PathOf(SetAsideSuffix))
}

// LoadSwap indexes a compacted segment that a crash has left under its .swap name.
func LoadSwap(ctx context.Context, dir *Dir, base int64, name string) (*Segment, error) {
	s, err := statSegment(dir, base, fileNames{name, dir.newAlias()})
	if err != nil {
		return nil, err
	}
	_, err = s.buildIndexes(ctx, record.NoEnd, func(*DamageError) bool { return false })
	if err != nil {
		s.Release()
	}
	return s, err
}
