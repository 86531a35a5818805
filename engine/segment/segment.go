package segment

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sort"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/wait"
)

var (
	// ErrGone comes from any use of a segment whose files have been deleted.
	ErrGone = fault.New(syscall.ESTALE, "the records were removed by the cleaner")
	// ErrInconsistent means that a log contradicts what is known of it, though no checksum is wrong.
	ErrInconsistent = fault.New(syscall.EIO, "the log is not as it should be")
)

// Place is a boundary between two batches: a byte position in the log, and the lowest offset that can come next.
type Place struct {
	Position int64 `json:"position"`
	Offset   int64 `json:"offset"`
}

// Segment is one log file, with its summary and its indexes. Its files are opened when they are needed.
type Segment struct {
	// Base is the lowest offset that the segment can have. It never changes.
	Base int64

	dir      *Dir
	file     pool.Slot[vfs.File]
	loadedAs fileStamp               // This is zero if this process made the file.
	lineage  atomic.Pointer[lineage] // This is nil until it is first needed.
	// packedInto is the segment that packing has put in this one's place, with the same records. It is set once.
	packedInto atomic.Pointer[Segment]

	// naming keeps the log from being opened while it is renamed. name is changed under it, and read without it.
	naming sync.RWMutex
	name   atomic.Pointer[fileNames]

	// Once the partition is loaded, these three only ever go from false to true.
	sealed, retired, freed atomic.Bool

	// busy is held to add to the log or to the indexes, which can take long.
	busy wait.Semaphore
	// prepared means that the indexes are loaded and cover the whole log. It is set under busy.
	prepared atomic.Bool
	// mustRebuild means that an index failed while in use, so the next Prepare must build all of them anew.
	mustRebuild atomic.Bool

	// mu is held only briefly, and guards the fields below. The holder of busy may read end.Position, the
	// four indexes, and all of sum but IndexedTime and Contents without mu, since nobody else changes those.
	mu                          sync.Mutex
	end                         Place
	modified                    time.Time
	sum                         summary
	savedSize                   int64 // The summary on disk covers this many bytes of the log.
	offsets, times, gaps, dates *index.Index
	positions                   []*positionIndex
	// wasRebuilt means that indexes which readers may have relied on were thrown away and built again.
	wasRebuilt bool
	// resizedAt is the directory's revision when such a rebuild last met damage, which changes rendered sizes.
	resizedAt int64
	// outcomes caches, by producer id, how later segments end the transactions that this one leaves open.
	outcomes map[int64]Outcome
}

func newSegment(dir *Dir, base int64, names fileNames) *Segment {
	s := &Segment{dir: dir, Base: base, busy: wait.NewMutex(), end: Place{0, base}, sum: emptySummary(base)}
	s.name.Store(&names)
	return s
}

// Create makes an empty segment. In a read-only store it has no file.
func Create(dir *Dir, base int64) (*Segment, error) {
	s := newSegment(dir, base, ordinaryNames(base))
	s.modified = dir.Clock.Now()
	if dir.ReadOnly {
		s.name.Store(&fileNames{})
		return s, nil
	}
	return s, s.createFiles()
}

func (s *Segment) createFiles() error {
	_, err := s.file.Acquire(s.dir.Files, func() (vfs.File, error) {
		return s.dir.FS.OpenFile(s.LogPath(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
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

// IsSealed reports whether a later segment exists, so that this one takes no more appends.
func (s *Segment) IsSealed() bool { return s.sealed.Load() }

// SetSealed tells the segment whether a later one exists.
func (s *Segment) SetSealed(sealed bool) { s.sealed.Store(sealed) }

// IsRetired reports whether the segment has left its partition. Readers may still be using it.
func (s *Segment) IsRetired() bool { return s.retired.Load() }

// MarkRetired tells the segment that it has left its partition.
func (s *Segment) MarkRetired() {
	s.sealed.Store(true)
	s.retired.Store(true)
}

// MarkPackedInto tells the segment that another, with the same records, has taken its place.
func (s *Segment) MarkPackedInto(packed *Segment) { s.packedInto.Store(packed) }

// Latest returns the segment that has this one's records now. That is itself, unless it has been packed.
func (s *Segment) Latest() *Segment {
	if packed := s.packedInto.Load(); packed != nil {
		return packed.Latest()
	}
	return s
}

// IsFreed reports whether the segment's files are deleted, or about to be.
func (s *Segment) IsFreed() bool { return s.freed.Load() }

// MarkFreed makes every later use of the segment fail. The caller must then call Free, which deletes the files.
func (s *Segment) MarkFreed() { s.freed.Store(true) }

// Usable returns nil if the segment can be read, and otherwise says whether it or its partition is gone.
func (s *Segment) Usable() error {
	if s.freed.Load() {
		return ErrGone
	}
	return s.dir.Readable()
}

// Limit returns where the log ends.
func (s *Segment) Limit() Place {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end
}

// ModTime returns when the segment's last record arrived.
func (s *Segment) ModTime() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.modified
}

func (s *Segment) beginning() Place { return Place{0, s.Base} }

// Release closes the segment's log and indexes, and removes nothing.
func (s *Segment) Release() {
	closeAll(s.indexes(nil))
	s.file.Drop()
}

// Free closes the segment and removes its files.
func (s *Segment) Free() error {
	s.MarkFreed()
	s.busy.Lock() // The wait is short, because a long read stops when it sees that the segment is freed.
	defer s.busy.Unlock()
	s.Release()
	err := s.removeDerived()
	return errors.Join(err, datadir.RemoveIfPresent(s.dir.FS, s.LogPath()))
}

// ByBase orders segments by their base offsets.
func ByBase(a, b *Segment) int { return cmp.Compare(a.Base, b.Base) }

// Covering returns the index of the last segment whose base is at most offset, or 0 if there is none.
func Covering(segments []*Segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].Base > offset })-1)
}
