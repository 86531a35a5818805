// Package stash keeps small values in memory that outlives the process. The keeper holds the
// memory's descriptors, so each worker finds what the one before it left, at whatever moment
// that died. Nothing here reaches the disk, and it all ends with the mount.
package stash

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/handover"
)

// Stash is a handover.Store in shared memory.
//
// Changes are added to the end of one of two logs. When most of that log is outdated, the current
// values are written to the other, which then gets the higher generation and takes over.
type Stash struct {
	resuming atomic.Bool // is set by Open, and cleared by Resumed

	mu           sync.Mutex // guards the fields below; no other lock is taken under it
	inUse, spare *log
	values       map[handover.Key]value
	liveBytes    int // is how much of a log the current values need
	indexedTo    int // is the position in the log up to which values and liveBytes know of its changes
	whenResumed  []func()
}

var _ handover.Store = (*Stash)(nil)

// value says where a value's bytes lie in the log. Each append to it adds an extent.
type value struct {
	first extent
	more  []extent
	size  int
}

// Files are the descriptors of a stash's memory.
type Files [2]int

// NewFiles makes the memory for an empty stash.
func NewFiles() (files Files, err error) {
	for i := range files {
		if files[i], err = unix.MemfdCreate("topicfs-stash", unix.MFD_CLOEXEC); err != nil {
			return files, err
		}
	}
	return files, nil
}

// Open takes over a stash, which nothing else may be using.
func Open(files Files) (s *Stash, err error) {
	s = &Stash{values: map[handover.Key]value{}}
	if s.inUse, err = openLog(files[0]); err != nil {
		return nil, err
	}
	if s.spare, err = openLog(files[1]); err != nil {
		return nil, err
	}
	if s.spare.generation().Load() > s.inUse.generation().Load() {
		s.inUse, s.spare = s.spare, s.inUse
	}
	s.inUse.end().CompareAndSwap(0, logHeader) // A new log is all zeros.
	s.indexedTo = logHeader
	s.catchUp()
	s.resuming.Store(len(s.values) > 0)
	return s, nil
}

// Resuming reports whether an earlier process's open files are yet to be restored.
func (s *Stash) Resuming() bool { return s.resuming.Load() }

// WhenResumed has Resumed run f. It reports false, and does nothing, if that moment has passed.
func (s *Stash) WhenResumed(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resuming.Load() {
		s.whenResumed = append(s.whenResumed, f)
	}
	return s.resuming.Load()
}

// Resumed says that the open files have been restored.
func (s *Stash) Resumed() {
	s.mu.Lock()
	s.resuming.Store(false)
	waiting := s.whenResumed
	s.whenResumed = nil
	s.mu.Unlock()
	for _, f := range waiting {
		f()
	}
}

// Apply makes the changes together: the next process finds all of them, or none.
func (s *Stash) Apply(changes ...handover.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := int(s.inUse.end().Load())
	for _, change := range changes {
		if change.Action != handover.Nothing {
			place := s.inUse.add(end, change.Action, change.Key, len(change.Bytes))
			copy(s.inUse.bytes(place), change.Bytes)
			end = place.end()
		}
	}
	s.inUse.end().Store(uint64(end))
	// Indexing many changes in one go takes a fraction of the time. A large log cannot wait, since it may have memory to give back.
	if end-s.indexedTo < maxUnindexed && end < minLogSize {
		return
	}
	s.catchUp()
	if end-s.liveBytes > max(s.liveBytes, minLogSize/4) {
		s.compact()
	}
}

// maxUnindexed is how many bytes of changes may wait for catchUp.
const maxUnindexed = 16 << 10

func (s *Stash) catchUp() { s.indexedTo = s.inUse.replay(s.indexedTo, s.index) }

// index brings values up to date with a change that is in the log.
func (s *Stash) index(what handover.Action, key handover.Key, place extent) {
	v, existed := s.values[key]
	if existed {
		s.liveBytes -= changeHeader + len(key.Name) + v.size
	}
	switch {
	case what == handover.Remove:
		delete(s.values, key)
		return
	case what == handover.Extend && existed:
		v.more = append(v.more, place)
		v.size += place.size
	default:
		v = value{first: place, size: place.size}
	}
	s.values[key] = v
	s.liveBytes += changeHeader + len(key.Name) + v.size
}

// compact writes the current values to the spare log, and swaps the two logs.
func (s *Stash) compact() {
	// A log up to this size keeps its pages while it is the spare, so that using it again costs no page faults.
	const keptLogSize = 8 << 20
	end := logHeader
	for key, v := range s.values {
		place := s.spare.add(end, handover.Replace, key, v.size)
		s.appendValue(s.spare.bytes(place)[:0], v)
		s.values[key] = value{first: place, size: v.size}
		end = place.end()
	}
	s.spare.end().Store(uint64(end))
	s.spare.generation().Store(s.inUse.generation().Load() + 1)
	s.inUse, s.spare = s.spare, s.inUse
	s.indexedTo = end
	if len(s.spare.memory) > keptLogSize {
		s.spare.mustResize(minLogSize)
	}
}

func (s *Stash) appendValue(dst []byte, v value) []byte {
	dst = append(dst, s.inUse.bytes(v.first)...)
	for _, part := range v.more {
		dst = append(dst, s.inUse.bytes(part)...)
	}
	return dst
}

// Get returns a copy of a key's value, or nil.
func (s *Stash) Get(key handover.Key) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.catchUp()
	if v, ok := s.values[key]; ok {
		return s.appendValue(make([]byte, 0, v.size), v)
	}
	return nil
}

// Keys returns the keys of one kind, in order of ID.
func (s *Stash) Keys(kind handover.Kind) (keys []handover.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.catchUp()
	for key := range s.values {
		if key.Kind == kind {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b handover.Key) int { return cmp.Compare(a.ID, b.ID) })
	return keys
}
