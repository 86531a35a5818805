package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// recovery is what is known, before any segment is read, of how much was synced.
type recovery struct {
	hasState     bool  // the state file could be read
	synced       int64 // its recovery point
	brokerSynced int64 // Kafka's recovery point, for a partition with no state
}

// recover finds the true end of the log. Past the recovery point a crash can
// have lost any block and any file, so the log ends at the first thing missing.
func (p *Partition) recover(ctx context.Context, r recovery) error {
	segments := p.segments.all()
	for i, seg := range segments {
		last, ceiling := i == len(segments)-1, int64(math.MaxInt64)
		if !last {
			ceiling = segments[i+1].base
		}
		if !last && (!r.hasState || ceiling <= r.synced) {
			// A file shorter than its summary has lost bytes, which must read as damage.
			seg.end = place{max(seg.end.Position, seg.sum.End.Position), ceiling}
			if seg.sum.End.Offset > ceiling {
				seg.sum = emptySummary(seg.base)
			} else {
				seg.noteMissingTail()
			}
			continue
		}
		torn, err := seg.recover(ctx, r, ceiling)
		if err != nil {
			return err
		}
		if seg.prepared.Load() {
			// Appends after the last sync may have used later times than the state knows. A
			// writer's own timestamp can be far ahead, so the file's time is the limit.
			p.bounds.lastStamp.Store(max(p.bounds.lastStamp.Load(), min(seg.sum.MaxTime, seg.modified.Add(time.Second).UnixMilli())))
		}
		if torn != nil || !last && seg.end.Offset != ceiling {
			if err := p.cutAfter(i, torn); err != nil {
				return err
			}
			break
		}
	}
	return nil
}

// cutAfter makes segment i the last, and cuts off its torn tail. The later segments go
// first, so that after a crash in between, recovery meets the same tail and goes on.
func (p *Partition) cutAfter(i int, torn *DamageError) error {
	segments := p.segments.all()
	last, later := segments[i], segments[i+1:]
	p.segments.restore(segments[:i+1])
	if p.readOnly {
		p.reportUncut(last, torn)
		return nil
	}
	for _, seg := range slices.Backward(later) {
		if err := seg.setAside(); err != nil {
			return err
		}
	}
	if len(later) > 0 {
		if err := p.fs.SyncDir(p.dir); err != nil {
			return err
		}
		p.report(fmt.Errorf("unsynced records from offset %d on were lost in a crash; %d later segments are kept as *%s in %s", last.end.Offset, len(later), datadir.TornSuffix, p.dir))
	}
	if torn == nil {
		return nil
	}
	f, err := last.acquire()
	if err != nil {
		return err
	}
	defer last.file.Release()
	if torn.padding {
		return errors.Join(f.Truncate(torn.from.Position), f.Sync())
	}
	kept := last.path(fmt.Sprintf(".%d%s", torn.from.Position, datadir.TornSuffix))
	outcome := "its bytes are kept in " + kept
	if err := datadir.CopyToFile(p.fs, kept, io.NewSectionReader(f, torn.from.Position, math.MaxInt64/2)); err != nil {
		outcome = fmt.Sprintf("its bytes could not be kept (%v)", err)
	}
	if err := f.Truncate(torn.from.Position); err != nil {
		return err
	}
	p.report(fmt.Errorf("cut a torn tail off %s at offset %d, because %w; %s", last.logPath(), torn.from.Offset, torn.cause, outcome))
	return f.Sync()
}

// syncSetAside syncs the directory if it has segments that were set aside, as an earlier Open may have
// died before its own sync. A power cut would then put them back, behind records that are newer.
func (p *Partition) syncSetAside(entries []fs.DirEntry) error {
	isSetAside := func(e fs.DirEntry) bool { return strings.HasSuffix(e.Name(), setAsideSuffix) }
	if !slices.ContainsFunc(entries, isSetAside) {
		return nil
	}
	return p.fs.SyncDir(p.dir)
}

// lossReport tells of bytes that recovery has left out of the log. certain is false if
// they may be a write that another process has yet to finish.
type lossReport struct {
	error
	certain bool
}

func (lossReport) Is(target error) bool { return target == ErrRecordsLost }

func (p *Partition) reportUncut(last *segment, torn *DamageError) {
	if torn == nil {
		p.report(lossReport{fmt.Errorf("unsynced records from offset %d on were lost in a crash, so the segments after %s are left out", last.end.Offset, last.logPath()), true})
		return
	}
	if torn.padding {
		return
	}
	info, err := p.fs.Stat(last.logPath())
	growing := err == nil && info.Size() > torn.to.Position && torn.incomplete
	p.report(lossReport{fmt.Errorf("%s has a torn tail from byte %d, offset %d, which is left out: %w", last.logPath(), torn.from.Position, torn.from.Offset, torn.cause), !growing})
}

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

const setAsideSuffix = ".0" + datadir.TornSuffix

// setAside takes a segment out of the log, and keeps any bytes of it in a .torn file.
func (s *segment) setAside() error {
	if err := s.removeDerived(); err != nil {
		return err
	}
	if s.end.Position == 0 {
		return s.home.fs.Remove(s.logPath())
	}
	return s.home.fs.Rename(s.logPath(), s.path(setAsideSuffix))
}

// resumeUpkeep catches up on what appends keep up to date, in a segment that recovery has just indexed.
func (s *segment) resumeUpkeep(ctx context.Context, end int64) error {
	// If a summary knew nothing of the contents, they wait for their first use. That could be a long read.
	if known, _ := s.knownContents(); known.End.Position >= s.savedSize {
		if _, err := s.contents(ctx); err != nil {
			return err
		}
	}
	return s.measureEagerFormats(ctx, end)
}
