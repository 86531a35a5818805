package engine

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/budget"
	"topicfs/internal/clock"
	"topicfs/internal/fault"
	"topicfs/internal/pool"
	"topicfs/internal/vfs"
)

const (
	maxOpenSegments = 2048
	maxMappings     = 4096
	// maxFlushes bounds the background flushes under way, each of which holds
	// a descriptor and a thread.
	maxFlushes    = 16
	readersBudget = 24 << 20
	// inUseBudget is for readers, and again for shared batches, that are read in turn.
	inUseBudget = 512 << 20
)

// Options says how to open a store. The zero value is ready to use.
type Options struct {
	// Defaults changes the saved settings that hold for every topic which does
	// not set its own. An empty value clears one.
	Defaults map[string]string
	// ReadOnly shows the directory, which may be a broker's, and never writes to
	// it, not even a lock. Each partition stays as it was at its first use.
	ReadOnly bool
	// Adopt takes over a directory that Kafka wrote. Its topics keep their records
	// for ever, and its open transactions are aborted.
	Adopt bool
	// ReadUncommitted shows the records of aborted and open transactions.
	ReadUncommitted bool
	// Replica says that the store is a copy of a cluster. It must be so for all
	// of the store's life, or for none of it. It is not for use outside this module.
	Replica bool
	// StartHint is added to the error for an offset before a partition's start.
	// It is not for use outside this module.
	StartHint string
	// Report is told of faults and warnings that no call returns, such as a
	// failed background flush. path is a topic, or "topic/partition".
	Report func(path string, err error)
	// Logger is told the progress of long passes.
	Logger *slog.Logger

	// FS and Clock are for this module's tests.
	FS    vfs.FS
	Clock clock.Clock
}

// Store is an open data directory.
type Store struct {
	dir      string
	fs       vfs.FS
	clock    clock.Clock
	report   func(path string, err error)
	logger   *slog.Logger
	lock     io.Closer
	reserve  reserve
	defaults map[string]string

	readOnly, readUncommitted, replica bool
	startHint                          string
	// foreign means that the directory is Kafka's, and has none of our files.
	foreign bool
	// starts and recoveryPoints are Kafka's checkpoints, for a partition with no state.
	starts, recoveryPoints func() map[string]int64

	files, mappings *pool.Pool
	flushes         gate
	// readers has the memory that open readers keep between their calls.
	readers *budget.Budget
	batches *batchCache

	// changing serialises changes to topics, partitions and settings, which wait
	// for the disk. mu is held only to read or publish the result.
	changing sync.Mutex
	// savedStarts is what the checkpoint of start offsets holds, or nil if that is not known.
	savedStarts []startLine
	closed      atomic.Bool
	mu          sync.RWMutex
	access      accessTable // of the root
	origin      string
	topics      map[string]*Topic
}

// Open opens the store in dir, making it if need be, and recovers it if it was
// not closed. It fails with EBUSY while another process has the store open.
func Open(dir string, opts Options) (*Store, error) {
	s := newStore(dir, opts)
	if err := s.open(opts); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	_ = s.reserve.require() // a full disk stops only appends
	return s, nil
}

func newStore(dir string, opts Options) *Store {
	s := &Store{
		dir:       dir,
		fs:        cmp.Or[vfs.FS](opts.FS, vfs.OS{}),
		clock:     cmp.Or[clock.Clock](opts.Clock, clock.System{}),
		report:    opts.Report,
		startHint: opts.StartHint,
		logger:    cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		files:     pool.New(descriptorBudget()),
		mappings:  pool.New(maxMappings),
		flushes:   make(gate, maxFlushes),
		topics:    map[string]*Topic{},
	}
	s.readers, s.batches = budget.New(readersBudget, inUseBudget, s.clock), newBatchCache(s.clock)
	s.starts = sync.OnceValue(func() map[string]int64 { return s.readCheckpoint(startCheckpoint) })
	s.recoveryPoints = sync.OnceValue(func() map[string]int64 { return s.readCheckpoint(recoveryCheckpoint) })
	if s.readOnly, s.readUncommitted = opts.ReadOnly, opts.ReadUncommitted; s.readOnly {
		s.fs = vfs.ReadOnly{FS: s.fs}
	}
	if s.report == nil {
		s.report = func(path string, err error) { s.logger.Warn(err.Error(), "path", path) }
	}
	s.reserve.fs, s.reserve.path = s.fs, s.path(reserveFile)
	s.reserve.short.Store(true)
	return s
}

// descriptorBudget leaves half of the process's descriptors for other uses.
func descriptorBudget() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return maxOpenSegments
	}
	return int(min(limit.Cur/2, maxOpenSegments))
}

// Dir returns the data directory.
func (s *Store) Dir() string { return s.dir }

// ReadOnly reports whether the store refuses all changes.
func (s *Store) ReadOnly() bool { return s.readOnly }

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// Modified returns when the data directory last changed.
//
// It is not for use outside this module.
func (s *Store) Modified() time.Time { return s.modTime("") }

func (s *Store) modTime(name string) time.Time {
	for _, path := range []string{s.path(name), s.dir} {
		if info, err := s.fs.Stat(path); err == nil {
			return info.ModTime()
		}
	}
	return time.Unix(0, 0)
}

// Topics returns the topics in order of name.
func (s *Store) Topics() []*Topic {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.topics), func(a, b *Topic) int { return cmp.Compare(a.name, b.name) })
}

// Topic returns the topic with that name.
func (s *Store) Topic(name string) (*Topic, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.topics[name]; t != nil {
		return t, nil
	}
	return nil, fault.New(syscall.ENOENT, "there is no topic %q", name)
}

// change runs f as the only change to the store's structure.
func (s *Store) change(f func() error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.closed.Load() {
		return errClosed
	}
	if s.readOnly {
		return errReadOnly
	}
	return f()
}

var (
	errClosed   = fault.New(syscall.EIO, "the store is closed")
	errReadOnly = fault.New(syscall.EROFS, "the store is read-only")
)

// CreateTopic durably makes a topic with no partitions.
func (s *Store) CreateTopic(name string) (*Topic, error) {
	if err := CheckTopicName(name); err != nil {
		return nil, err
	}
	t := newTopic(s, name, topicFile{})
	err := s.change(func() error {
		if _, err := s.Topic(name); err == nil {
			return fault.New(syscall.EEXIST, "topic %s exists", name)
		}
		if err := s.save(name+topicSuffix, t.file); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.topics[name] = t
		return nil
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// RemoveTopic removes a topic that has no partitions.
func (s *Store) RemoveTopic(name string) error {
	t, err := s.Topic(name)
	if err != nil {
		return err
	}
	return t.change(func() error {
		if len(t.Partitions()) > 0 {
			return fault.New(syscall.ENOTEMPTY, "topic %s has partitions; remove them first", name)
		}
		if err := removeIfPresent(s.fs, s.path(name+topicSuffix)); err != nil {
			return err
		}
		s.mu.Lock()
		delete(s.topics, name)
		s.mu.Unlock()
		return s.fs.SyncDir(s.dir)
	})
}

// save durably replaces one of the store's own files.
func (s *Store) save(name string, file topicFile) error {
	return s.replace(s.dir, name, file.envelope())
}

// replace durably gives a file new content. Callers take turns in each directory.
func (s *Store) replace(dir, name string, data []byte) error {
	return s.reserve.spend(func() error {
		return vfs.Replace(s.fs, filepath.Join(dir, name), filepath.Join(dir, scratchFile), data)
	})
}

func (s *Store) eachLoadedPartition(f func(*Partition) error) error {
	var group errgroup.Group
	group.SetLimit(maxFlushes)
	for _, t := range s.Topics() {
		for _, p := range t.loadedPartitions() {
			group.Go(func() error { return f(p) })
		}
	}
	return group.Wait()
}

// Sync puts every record appended so far on the disk.
func (s *Store) Sync() error { return s.eachLoadedPartition((*Partition).Sync) }

// Close syncs and closes every partition, and gives up the directory.
func (s *Store) Close() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.closed.Swap(true) {
		return nil
	}
	defer s.readers.Clear()
	defer s.batches.budget.Clear()
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			p := t.find(number)
			p.loading.wait() // so that none finishes loading behind our back
			p.loading.leave()
		}
	}
	return errors.Join(s.eachLoadedPartition((*Partition).close), s.unlock())
}

func (s *Store) unlock() error {
	if s.lock == nil {
		return nil
	}
	return s.lock.Close()
}
