package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/index"
	"topicfs/internal/pool"
	"topicfs/internal/record"
	"topicfs/internal/vfs"
)

var (
	offsetLayout = index.Layout{4, 4} // a batch's last offset less the base, its position
	timeLayout   = index.Layout{8, 4} // the largest timestamp so far, an offset less the base
	gapLayout    = index.Layout{4, 8} // a batch's position, its offset field
)

// place is a boundary between batches: a position in the segment's file, and
// the lowest offset that can come next.
type place struct {
	Position int64 `json:"position"`
	Offset   int64 `json:"offset"`
}

// segment is one log file and what is derived from it. Its summary is read when
// the partition loads; its file and indexes are opened when they are needed.
type segment struct {
	p    *Partition
	base int64
	file pool.Slot[vfs.File]

	// naming is held to rename the log, and shared to open it.
	naming sync.RWMutex
	name   atomic.Pointer[segmentNames]

	// retired means that the segment has left the list, and freed that its files are gone.
	retired, freed atomic.Bool
	// Guarded by p.listing, once it is retired: how many holds have it, whether
	// compaction retired it, and since when nobody has read it.
	holders   int
	replaced  bool
	idleSince time.Time

	// busy is held to add to the log or to the indexes.
	busy gate
	// prepared means that the indexes are loaded and cover the whole log.
	prepared   atomic.Bool
	distrusted atomic.Bool // an index has failed since it was loaded

	mu                   sync.Mutex
	end                  place // of the log
	modified             time.Time
	sum                  summary
	savedSize            int64 // how much of the log the summary on disk covers
	offsets, times, gaps *index.Index
	measures             []*measure
	// reshapedAt is the partition's revision at which a rebuild last changed the sizes.
	reshapedAt int64
	// outcomes has the fate, as far as it was needed, of transactions that end in later segments.
	outcomes map[int64]outcome
}

func byBase(a, b *segment) int { return cmp.Compare(a.base, b.base) }

type segmentNames struct {
	log   string // empty if a read-only partition has no file at all
	alias int64  // of the other files; see fileName
}

func (p *Partition) newSegment(base int64) *segment {
	s := &segment{p: p, base: base, busy: newGate(), end: place{0, base}, sum: emptySummary(base)}
	s.name.Store(&segmentNames{log: segmentName(base) + logSuffix})
	return s
}

func (p *Partition) createSegment(base int64) (*segment, error) {
	s := p.newSegment(base)
	s.modified = p.store.clock.Now()
	if p.store.readOnly {
		s.name.Store(&segmentNames{})
		return s, nil
	}
	return s, s.create()
}

func (s *segment) create() error {
	_, err := s.file.Acquire(s.p.store.files, func() (vfs.File, error) {
		return s.p.fs.OpenFile(s.logPath(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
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
	info, err := s.p.fs.Stat(s.logPath())
	if err == nil {
		s.end.Position, s.modified = info.Size(), info.ModTime()
	}
	return err
}

func (s *segment) path(suffix string) string {
	return s.p.path(fileName(s.base, s.name.Load().alias, suffix))
}
func (s *segment) logPath() string { return s.p.path(s.name.Load().log) }

func (s *segment) usable() error {
	if s.freed.Load() {
		return errRemoved
	}
	return s.p.readable()
}

// acquire opens the log. The caller must call s.file.Release.
func (s *segment) acquire() (vfs.File, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	f, err := s.file.Acquire(s.p.store.files, s.open)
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
	if s.p.store.readOnly {
		return s.p.fs.OpenFile(s.logPath(), os.O_RDONLY)
	}
	return s.p.fs.OpenFile(s.logPath(), os.O_RDWR)
}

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

// index takes in the batch that follows what the summary covers, adding entries
// exactly as Kafka does. The caller holds busy and mu.
func (s *segment) index(b record.Batch, interval int64) {
	sum, at, last := &s.sum, s.sum.End, b.LastOffset()
	if sum.FirstTime < 0 {
		sum.FirstTime = b.MaxTimestamp()
	}
	if timestamp := b.MaxTimestamp(); timestamp > sum.MaxTime {
		sum.MaxTime, sum.MaxTimeOffset = timestamp, last
	}
	if sum.Unindexed > interval {
		s.offsets.Append(index.Entry{last - s.base, at.Position})
		s.indexTime()
		sum.Unindexed = 0
	}
	if stored := record.StoredOffset(b); stored != at.Offset {
		s.gaps.Append(index.Entry{at.Position, stored})
	}
	if b.Transactional() {
		s.indexTransaction(b)
	}
	if horizon := b.DeleteHorizon(); horizon >= 0 && (sum.DeleteHorizon < 0 || horizon < sum.DeleteHorizon) {
		sum.DeleteHorizon = horizon
	}
	sum.Unindexed += int64(len(b))
	sum.End = place{at.Position + int64(len(b)), last + 1}
}

func (s *segment) indexTime() {
	if s.sum.MaxTime > s.sum.IndexedTime {
		s.times.Append(index.Entry{s.sum.MaxTime, s.sum.MaxTimeOffset - s.base})
		s.sum.IndexedTime = s.sum.MaxTime
	}
}

// closeTimeIndex adds the entry that Kafka expects at the end of a closed time
// index, and reports whether the segment was in use.
func (s *segment) closeTimeIndex() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.prepared.Load() {
		return false
	}
	changed := s.sum.MaxTime > s.sum.IndexedTime || s.savedSize != s.end.Position
	s.indexTime()
	return changed
}

// indexes appends every open index to dst.
func (s *segment) indexes(dst []*index.Index) []*index.Index {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.indexesLocked(dst)
}

func (s *segment) indexesLocked(dst []*index.Index) []*index.Index {
	if s.offsets != nil {
		dst = append(dst, s.offsets, s.times, s.gaps)
	}
	for _, m := range s.measures {
		dst = append(dst, m.index)
	}
	return dst
}

// spillIndexes, flushIndexes and createKafkaIndexes drop their errors: entries
// that cannot be written stay in memory, and the next checkpoint reports why.

func (s *segment) spillIndexes() {
	for _, x := range s.indexes(make([]*index.Index, 0, 8)) {
		_ = x.Spill()
	}
}

func (s *segment) flushIndexes() {
	for _, x := range s.indexes(nil) {
		_ = x.Flush()
	}
}

func (s *segment) createKafkaIndexes() { _ = errors.Join(s.offsets.Create(), s.times.Create()) }

// search looks in one of the segment's indexes, and has all rebuilt if that fails.
func (s *segment) search(x *index.Index, column int, value int64) (index.Split, error) {
	split, err := x.Search(column, value)
	if err == nil {
		return split, nil
	}
	if gone := s.usable(); gone != nil {
		return split, gone
	}
	if !errors.Is(err, os.ErrClosed) {
		s.distrusted.Store(true)
		s.prepared.Store(false)
	}
	return split, fmt.Errorf("an index of %s failed and is being rebuilt; try again: %w", s.logPath(), err)
}

func (s *segment) release() {
	for _, x := range s.indexes(nil) {
		x.Close()
	}
	s.file.Drop()
}
