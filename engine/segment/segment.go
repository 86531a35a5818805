package segment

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
	"topicfs/internal/sys/wait"
)

// place is a boundary between batches: a position in the segment's file, and
// the lowest offset that can come next.
type place struct {
	Position int64 `json:"position"`
	Offset   int64 `json:"offset"`
}

// Segment is one log file and what is derived from it. Its summary is read when the
// partition loads, and its file and indexes are opened when they are needed.
type Segment struct {
	// These never change once the segment is in a set. file is safe for concurrent use.
	home  *Dir
	Base  int64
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
	busy wait.Semaphore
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
	outcomes  map[int64]Outcome // a cache, by producer, for the transactions that it leaves open
}

// IsSealed reports whether a later segment exists.
func (s *Segment) IsSealed() bool { return s.sealed.Load() }

// SetSealed says whether a later segment exists.
func (s *Segment) SetSealed(sealed bool) { s.sealed.Store(sealed) }

// IsRetired reports whether the segment has left its partition. Readers may still be using it.
func (s *Segment) IsRetired() bool { return s.retired.Load() }

// MarkRetired notes that the segment has left its partition.
func (s *Segment) MarkRetired() {
	s.sealed.Store(true)
	s.retired.Store(true)
}

// IsFreed reports whether the segment's files are gone, or going.
func (s *Segment) IsFreed() bool { return s.freed.Load() }

// MarkFreed makes every later use of the segment fail. Free must follow.
func (s *Segment) MarkFreed() { s.freed.Store(true) }

// ByBase orders segments by their base offsets.
func ByBase(a, b *Segment) int { return cmp.Compare(a.Base, b.Base) }

// segmentNames is what a segment's files are called. A rename makes a new one.
type segmentNames struct {
	log   string // empty if a read-only partition has no file at all
	alias int64  // in the names of the other files; 0 gives the ordinary names
}

func newSegment(h *Dir, base int64) *Segment {
	s := &Segment{home: h, Base: base, busy: wait.NewMutex(), end: place{0, base}, sum: emptySummary(base)}
	s.name.Store(&segmentNames{log: datadir.SegmentName(base) + datadir.LogSuffix})
	return s
}

// Create makes an empty segment. In a read-only store it has no file.
func Create(h *Dir, base int64) (*Segment, error) {
	s := newSegment(h, base)
	s.modified = h.Clock.Now()
	if h.ReadOnly {
		s.name.Store(&segmentNames{})
		return s, nil
	}
	return s, s.create()
}

func (s *Segment) create() error {
	_, err := s.file.Acquire(s.home.Files, func() (vfs.File, error) {
		return s.home.FS.OpenFile(s.LogPath(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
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

func (s *Segment) stat() error {
	info, err := s.home.FS.Stat(s.LogPath())
	if err == nil {
		s.end.Position, s.modified, s.found = info.Size(), info.ModTime(), stampOf(info)
	}
	return s.home.outdatedIfMissing(err)
}

func (s *Segment) PathOf(suffix string) string {
	return s.home.PathOf(datadir.FileName(s.Base, s.name.Load().alias, suffix))
}
func (s *Segment) LogPath() string { return s.home.PathOf(s.name.Load().log) }

func (s *Segment) Usable() error {
	if s.freed.Load() {
		return ErrGone
	}
	return s.home.Readable()
}

// acquire opens the log. The caller must call s.file.Release.
func (s *Segment) acquire() (vfs.File, error) {
	if err := s.Usable(); err != nil {
		return nil, err
	}
	f, err := s.file.Acquire(s.home.Files, s.open)
	// If it was freed meanwhile, its name may be another segment's by now.
	if gone := s.Usable(); gone != nil {
		if err == nil {
			s.file.Drop()
			s.file.Release()
		}
		return nil, gone
	}
	return f, err
}

func (s *Segment) open() (vfs.File, error) {
	s.naming.RLock()
	defer s.naming.RUnlock()
	if s.home.ReadOnly {
		return s.openUnchanged()
	}
	return s.home.FS.OpenFile(s.LogPath(), os.O_RDWR)
}

// Limit returns where the log ends.
func (s *Segment) Limit() place {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end
}

func (s *Segment) ModTime() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.modified
}

// Release closes the segment's file and indexes.
func (s *Segment) Release() {
	for _, x := range s.indexes(nil) {
		x.Close()
	}
	s.file.Drop()
}

// Free closes the segment and removes its files.
func (s *Segment) Free() error {
	s.freed.Store(true)
	s.busy.Lock() // any long read that holds it sees freed, and stops
	defer s.busy.Unlock()
	s.Release()
	return errors.Join(s.removeDerived(), datadir.RemoveIfPresent(s.home.FS, s.LogPath()))
}

func (s *Segment) removeFiles(suffixes ...string) error {
	var failure error
	for _, suffix := range suffixes {
		failure = errors.Join(failure, datadir.RemoveIfPresent(s.home.FS, s.PathOf(suffix)))
	}
	return failure
}

// rename moves the log to logName and the indexes to their names under alias,
// without disturbing readers.
func (s *Segment) rename(logName string, alias int64) error {
	s.busy.Lock()
	defer s.busy.Unlock()
	fsys, open := s.home.FS, s.indexes(nil)
	s.naming.Lock()
	defer s.naming.Unlock()
	old := s.name.Load()
	if err := fsys.Rename(s.home.PathOf(old.log), s.home.PathOf(logName)); err != nil {
		return err
	}
	s.name.Store(&segmentNames{logName, alias})
	if alias == old.alias {
		return nil
	}
	var failure error
	for _, file := range new(summary).derivedFiles() {
		from, to := s.home.PathOf(datadir.FileName(s.Base, old.alias, file.suffix)), s.PathOf(file.suffix)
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

// Covering returns the index of the segment that covers offset, or 0 if all are later.
func Covering(segments []*Segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].Base > offset })-1)
}
