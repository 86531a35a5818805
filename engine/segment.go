package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// place is a boundary between batches: a position in the segment's file, and
// the lowest offset that can come next.
type place struct {
	Position int64 `json:"position"`
	Offset   int64 `json:"offset"`
}

// segment is one log file and what is derived from it. Its summary is read when the
// partition loads, and its file and indexes are opened when they are needed.
type segment struct {
	// These never change once the segment is in a set. file is safe for concurrent use.
	home  *home
	base  int64
	file  pool.Slot[vfs.File]
	found fileStamp // unless this process made the file

	fileID atomic.Uint64 // a cache for id

	// naming is held to rename the log, and shared to open it. Once the segment is shared,
	// name is set only under it.
	naming sync.RWMutex
	name   atomic.Pointer[segmentNames]

	// sealed means that a later segment exists, retired that this one has left the set,
	// and freed that its files are gone or going. The segment set raises them under its
	// mu, and free raises freed too. Once the partition is loaded, none is ever lowered.
	sealed, retired, freed atomic.Bool

	// busy is held to add to the log or to the indexes, which can take long.
	busy semaphore
	// prepared means that the indexes are loaded and cover the whole log. It is set under
	// busy, or before the segment is shared. A search that fails clears it and sets
	// distrusted, with no lock. The next prepare takes that back, and rebuilds the indexes.
	prepared, distrusted atomic.Bool

	// mu is held only briefly, and guards the rest once the segment is shared. The holder
	// of busy may read end.Position, the four index pointers and all of sum but
	// IndexedTime and Contents without mu, since nobody else changes those.
	mu                          sync.Mutex
	end                         place // of the log
	modified                    time.Time
	sum                         summary
	savedSize                   int64 // how much of the log the summary on disk covers
	offsets, times, gaps, dates *index.Index
	positions                   []*positionIndex
	// resizedAt is the revision at which a rebuild of the indexes last met damage, which
	// changes the rendered sizes. It is 0 before any rebuild, and -1 until one meets damage.
	resizedAt int64
	outcomes  map[int64]outcome // a cache, by producer, for the transactions that it leaves open
}

// IsSealed reports whether a later segment exists.
func (s *segment) IsSealed() bool { return s.sealed.Load() }

// SetSealed says whether a later segment exists.
func (s *segment) SetSealed(sealed bool) { s.sealed.Store(sealed) }

// IsRetired reports whether the segment has left its partition. Readers may still be using it.
func (s *segment) IsRetired() bool { return s.retired.Load() }

// MarkRetired notes that the segment has left its partition.
func (s *segment) MarkRetired() {
	s.sealed.Store(true)
	s.retired.Store(true)
}

// IsFreed reports whether the segment's files are gone, or going.
func (s *segment) IsFreed() bool { return s.freed.Load() }

// MarkFreed makes every later use of the segment fail. Free must follow.
func (s *segment) MarkFreed() { s.freed.Store(true) }

// byBase orders segments by their base offsets.
func byBase(a, b *segment) int { return cmp.Compare(a.base, b.base) }

// segmentNames is what a segment's files are called. A rename makes a new one.
type segmentNames struct {
	log   string // empty if a read-only partition has no file at all
	alias int64  // in the names of the other files; 0 gives the ordinary names
}

func newSegment(h *home, base int64) *segment {
	s := &segment{home: h, base: base, busy: newMutex(), end: place{0, base}, sum: emptySummary(base)}
	s.name.Store(&segmentNames{log: datadir.SegmentName(base) + datadir.LogSuffix})
	return s
}

// createSegment makes an empty segment. In a read-only store it has no file.
func createSegment(h *home, base int64) (*segment, error) {
	s := newSegment(h, base)
	s.modified = h.clock.Now()
	if h.readOnly {
		s.name.Store(&segmentNames{})
		return s, nil
	}
	return s, s.create()
}

func (s *segment) create() error {
	_, err := s.file.Acquire(s.home.files, func() (vfs.File, error) {
		return s.home.fs.OpenFile(s.logPath(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	})
	if err != nil {
		return fmt.Errorf("cannot start a segment: %w", err)
	}
	s.file.Release()
	s.startIndexes()
	s.createKafkaIndexes()
	s.prepared.Store(true)
	return nil
}

func (s *segment) stat() error {
	info, err := s.home.fs.Stat(s.logPath())
	if err == nil {
		s.end.Position, s.modified, s.found = info.Size(), info.ModTime(), stampOf(info)
	}
	return s.home.outdatedIfMissing(err)
}

func (s *segment) path(suffix string) string {
	return s.home.path(datadir.FileName(s.base, s.name.Load().alias, suffix))
}
func (s *segment) logPath() string { return s.home.path(s.name.Load().log) }

func (s *segment) usable() error {
	if s.freed.Load() {
		return errSegmentGone
	}
	return s.home.readable()
}

// acquire opens the log. The caller must call s.file.Release.
func (s *segment) acquire() (vfs.File, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	f, err := s.file.Acquire(s.home.files, s.open)
	// If it was freed meanwhile, its name may be another segment's by now.
	if gone := s.usable(); gone != nil {
		if err == nil {
			s.file.Drop()
			s.file.Release()
		}
		return nil, gone
	}
	return f, err
}

func (s *segment) open() (vfs.File, error) {
	s.naming.RLock()
	defer s.naming.RUnlock()
	if s.home.readOnly {
		return s.openUnchanged()
	}
	return s.home.fs.OpenFile(s.logPath(), os.O_RDWR)
}

// limit returns where the log ends.
func (s *segment) limit() place {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end
}

func (s *segment) modTime() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.modified
}

// release closes the segment's file and indexes.
func (s *segment) release() {
	for _, x := range s.indexes(nil) {
		x.Close()
	}
	s.file.Drop()
}

// free closes the segment and removes its files.
func (s *segment) free() error {
	s.freed.Store(true)
	s.busy.lock() // any long read that holds it sees freed, and stops
	defer s.busy.unlock()
	s.release()
	return errors.Join(s.removeDerived(), datadir.RemoveIfPresent(s.home.fs, s.logPath()))
}

func (s *segment) removeFiles(suffixes ...string) error {
	var failure error
	for _, suffix := range suffixes {
		failure = errors.Join(failure, datadir.RemoveIfPresent(s.home.fs, s.path(suffix)))
	}
	return failure
}

// rename moves the log to logName and the indexes to their names under alias,
// without disturbing readers.
func (s *segment) rename(logName string, alias int64) error {
	s.busy.lock()
	defer s.busy.unlock()
	fsys, open := s.home.fs, s.indexes(nil)
	s.naming.Lock()
	defer s.naming.Unlock()
	old := s.name.Load()
	if err := fsys.Rename(s.home.path(old.log), s.home.path(logName)); err != nil {
		return err
	}
	s.name.Store(&segmentNames{logName, alias})
	if alias == old.alias {
		return nil
	}
	var failure error
	for _, file := range new(summary).derivedFiles() {
		from, to := s.home.path(datadir.FileName(s.base, old.alias, file.suffix)), s.path(file.suffix)
		move := func() error { return fsys.Rename(from, to) }
		for _, x := range open {
			if x.Path() == from {
				move = func() error { return x.Move(to) }
			}
		}
		if err := move(); !errors.Is(err, fs.ErrNotExist) {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}

// covering returns the index of the segment that covers offset, or 0 if all are later.
func covering(segments []*segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].base > offset })-1)
}
