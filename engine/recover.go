package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"topicfs/internal/vfs"
)

// recover finds the true end of the log. Past the recovery point a crash can
// have lost any block and any file, so the log ends at the first thing missing.
func (p *Partition) recover(ctx context.Context, synced int64, known bool) error {
	segments := p.segments()
	for i, seg := range segments {
		last, ceiling := i == len(segments)-1, int64(math.MaxInt64)
		if !last {
			ceiling = segments[i+1].base
		}
		if !last && (!known || ceiling <= synced) {
			// A file shorter than its summary has lost bytes, which must read as damage.
			seg.end = place{max(seg.end.Position, seg.sum.End.Position), ceiling}
			if seg.sum.End.Offset > ceiling {
				seg.sum = emptySummary(seg.base)
			} else {
				seg.noteMissingTail()
			}
			continue
		}
		torn, err := seg.recover(ctx, min(synced, ceiling), ceiling, known)
		if err != nil {
			return err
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

// recover surveys a segment that may have been unsynced, and returns its torn tail, if any.
func (s *segment) recover(ctx context.Context, synced, ceiling int64, known bool) (*damage, error) {
	size := s.end.Position
	if s.sum.End.Position > size {
		s.sum = emptySummary(s.base)
	}
	covered := s.sum.End
	if covered.Position == size && s.indexesLookWhole() {
		s.end = covered
		return nil, nil
	}
	s.end.Offset = max(synced, covered.Offset, min(s.p.brokerSynced, ceiling))
	s.dropCleanPages(covered.Position)
	torn, err := s.survey(ctx, ceiling, func(d *damage) bool {
		switch atEnd := d.to.Position == size && ceiling == math.MaxInt64; {
		case d.from.Position < covered.Position:
			return false
		case !known:
			return atEnd && (d.incomplete || d.from.Offset >= s.p.brokerSynced)
		case d.from.Offset < synced:
			return atEnd && d.incomplete
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if torn != nil && !known {
		sc := scanner{seg: s, limit: torn.to}
		zerosEnd, err := sc.skipZeros(torn.from.Position)
		if sc.release(); err != nil {
			return nil, err
		}
		torn.padding = zerosEnd == size
	}
	s.end = s.sum.End
	s.prepared.Store(true)
	// Unsynced records may bear later times than the state does. Those far past
	// the file's own time came from their writer, and count only up to it.
	s.p.lastStamp.Store(max(s.p.lastStamp.Load(), min(s.sum.MaxTime, s.modified.Add(time.Second).UnixMilli())))
	return torn, nil
}

// dropCleanPages has recovery read what the disk holds. After a failed fsync the
// page cache keeps, as clean, bytes that were never written.
func (s *segment) dropCleanPages(from int64) {
	if s.p.store.readOnly || s.p.store.foreign {
		return
	}
	if f, err := s.acquire(); err == nil {
		vfs.DropCleanPages(f, from)
		s.file.Release()
	}
}

// indexesLookWhole is the check that a clean stop passes without reading a file.
func (s *segment) indexesLookWhole() bool {
	for _, file := range s.sum.derivedFiles() {
		var size int64
		if info, err := s.p.fs.Stat(s.path(file.suffix)); err == nil {
			size = info.Size()
		}
		if size != int64(file.extent.Entries*file.layout.Width()) {
			return false
		}
	}
	return true
}

// cutAfter makes segment i the last and cuts off its torn tail. The later ones go
// first, so that a crash meanwhile leaves the reason to remove them in place.
func (p *Partition) cutAfter(i int, torn *damage) error {
	segments := p.segments()
	last, later := segments[i], segments[i+1:]
	p.list.Store(&segmentList{segments: slices.Clip(segments[:i+1])})
	if p.store.readOnly {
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
		p.report(fmt.Errorf("unsynced records from offset %d on were lost in a crash; %d later segments are kept as *%s in %s", last.end.Offset, len(later), tornSuffix, p.dir))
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
	kept := last.path(fmt.Sprintf(".%d%s", torn.from.Position, tornSuffix))
	outcome := "its bytes are kept in " + kept
	if err := copyToFile(p.fs, kept, io.NewSectionReader(f, torn.from.Position, math.MaxInt64/2)); err != nil {
		outcome = fmt.Sprintf("its bytes could not be kept (%v)", err)
	}
	if err := f.Truncate(torn.from.Position); err != nil {
		return err
	}
	p.report(fmt.Errorf("cut a torn tail off %s at offset %d, because %w; %s", last.logPath(), torn.from.Offset, torn.cause, outcome))
	return f.Sync()
}

// loss is the report of bytes that are no longer part of the log. It is certain
// unless they may just be a write in progress.
type loss struct {
	error
	certain bool
}

func (p *Partition) reportUncut(last *segment, torn *damage) {
	if torn == nil {
		p.report(loss{fmt.Errorf("unsynced records from offset %d on were lost in a crash, so the segments after %s are left out", last.end.Offset, last.logPath()), true})
		return
	}
	if torn.padding {
		return
	}
	info, err := p.fs.Stat(last.logPath())
	growing := err == nil && info.Size() > torn.to.Position && torn.incomplete
	p.report(loss{fmt.Errorf("%s has a torn tail from byte %d, offset %d, which is left out: %w", last.logPath(), torn.from.Position, torn.from.Offset, torn.cause), !growing})
}

func (s *segment) setAside() error {
	if err := s.removeDerived(); err != nil {
		return err
	}
	if s.end.Position == 0 {
		return s.p.fs.Remove(s.logPath())
	}
	return s.p.fs.Rename(s.logPath(), s.path(".0"+tornSuffix))
}

// copyToFile makes a synced file of all that r gives, or no file.
func copyToFile(fsys vfs.FS, path string, r io.Reader) error {
	f, err := fsys.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.NewOffsetWriter(f, 0), r); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, fsys.Remove(path))
	}
	return nil
}
