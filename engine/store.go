package engine

import (
	"cmp"
	"errors"
	"io"
	"iter"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/engine/quota"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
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
	// Replica says that the store follows a cluster. It must be so for all
	// of the store's life, or for none of it.
	Replica bool
	// MaxBytes, unless it is 0, bounds the data directory. Appends then delete the oldest records of
	// the largest topic that is neither compacted nor kept for ever, or fail with ENOSPC.
	// OtherBytes of it are set aside for what is written there by other means.
	MaxBytes, OtherBytes int64
	// StartHint is added to the error for an offset before a partition's start.
	StartHint string
	// Report is told of faults and warnings that no call returns, such as a
	// failed background flush. path is a topic, or "topic/partition". It may be
	// called with the store's locks held, so it must not use the store.
	Report func(path string, err error)
	// Logger is told the progress of long reads, such as indexing and compaction.
	Logger *slog.Logger

	// FS and Clock stand in for the disk and the time. Both may be nil.
	FS    vfs.FS
	Clock clock.Clock
	// Handover, if it is set, keeps what the next process needs to restore this one's views and streams.
	Handover handover.Store
	// OnSync, if it is set, is told how long each sync of a segment took.
	OnSync func(time.Duration)
}

const (
	// maxSyncs bounds the partitions that are synced or closed at once.
	maxSyncs = 16
	// maxLoads bounds the partitions that are recovered at once, each of which may inflate a batch.
	maxLoads = 8
)

// Store is an open data directory.
type Store struct {
	// These are set by Open, and never change afterwards.
	shared    *partition.Resources
	dataDir   string
	disk      vfs.FS
	clock     clock.Clock
	stash     handover.Store
	readOnly  bool
	isReplica bool
	quota     *quota.Quota // nil if the store has no limit
	keys      *keys.Indexes
	lock      io.Closer
	defaults  map[string]string

	dropped  droppedFiles
	onGrowth atomic.Pointer[func(path string)]

	// changing is held for each change to topics, partitions, settings and owners.
	// Those wait for the disk, so readers take only mu.
	changing sync.Mutex
	// savedStarts, guarded by changing, is what Kafka's checkpoint of start offsets
	// holds, or nil if that is not known.
	savedStarts []startLine
	lastSerial  int64 // guarded by changing

	// mu guards what follows, and each Topic's file and partitions. Once Open has returned,
	// whoever changes them holds changing too, so its holder may read them without mu.
	mu     sync.RWMutex
	access datadir.AccessTable // of the root
	origin string
	topics map[string]*Topic
}

// Open opens the store in dir, making it if need be, and recovers it if it was
// not closed. It fails with ErrLocked while another process has the store open.
func Open(dir string, opts Options) (*Store, error) {
	s := newStore(dir, opts)
	if err := s.open(opts); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.shared.SaveCalendar()
	isResuming := s.stash.WhenResumed(s.afterResuming)
	if !isResuming && s.quota != nil {
		s.quota.EnforceAtOpen()
	}
	_ = s.shared.Reserve.Require() // this makes the reserve's file; a full disk must not stop Open
	return s, nil
}

func newStore(dir string, opts Options) *Store {
	s := &Store{dataDir: dir, readOnly: opts.ReadOnly, topics: map[string]*Topic{}}
	hasRoomForKeys := func(int) bool { return true }
	if opts.MaxBytes > 0 && !opts.ReadOnly {
		s.quota = quota.New(quotaStore{s}, cmp.Or[vfs.FS](opts.FS, vfs.OS{}), dir, opts.MaxBytes)
		s.quota.SetAside(opts.OtherBytes)
		opts.FS, hasRoomForKeys = s.quota.Disk(), s.quota.HasRoomForKeys
	}
	s.shared = partition.NewResources(dir, partition.Options{
		ReadOnly: opts.ReadOnly, ReadUncommitted: opts.ReadUncommitted, Replica: opts.Replica, StartHint: opts.StartHint,
		Report: opts.Report, Logger: opts.Logger, OnSync: opts.OnSync, Handover: opts.Handover, FS: opts.FS, Clock: opts.Clock,
	})
	if s.quota != nil {
		s.shared.Quota = s.quota
	}
	s.disk, s.clock, s.stash = s.shared.ForSegments.Disk, s.shared.ForSegments.Clock, s.shared.ForSets.Stash
	s.keys = keys.NewIndexes(s.shared, hasRoomForKeys)
	return s
}

// quotaStore is a store as its quota sees it.
type quotaStore struct{ s *Store }

func (q quotaStore) LoadedPartitions() iter.Seq[*partition.Partition] { return q.s.loadedPartitions() }
func (q quotaStore) EvictKeys(p *partition.Partition)                 { q.s.keys.Evict(p) }
func (q quotaStore) DroppedBytes() int64                              { return q.s.dropped.bytes.Load() }
func (q quotaStore) YieldDropped()                                    { q.s.yieldDropped() }

func (q quotaStore) TopicNames() []string {
	q.s.mu.RLock()
	defer q.s.mu.RUnlock()
	return slices.Collect(maps.Keys(q.s.topics))
}

// Keys returns the partitions' key indexes.
func (s *Store) Keys() *keys.Indexes { return s.keys }

// OnGrowth has f told of each append, by "topic/partition". f must be quick, and must not use the store.
func (s *Store) OnGrowth(f func(path string)) { s.onGrowth.Store(&f) }

// OnShortage names what seals and compacts a partition when the disk or the quota needs room.
func (s *Store) OnShortage(compact func(*partition.Partition)) {
	s.shared.SetCompactor(compact)
	if s.quota != nil {
		s.quota.CanCompact()
	}
}

// Dir returns the data directory.
func (s *Store) Dir() string { return s.dataDir }

// ReadOnly reports whether the store refuses all changes.
func (s *Store) ReadOnly() bool { return s.readOnly }

func (s *Store) path(name string) string { return filepath.Join(s.dataDir, name) }

// Modified returns when the data directory last changed.
func (s *Store) Modified() time.Time { return s.modTime("") }

func (s *Store) modTime(name string) time.Time {
	for _, path := range []string{s.path(name), s.dataDir} {
		if info, err := s.disk.Stat(path); err == nil {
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
	return nil, fault.Of(ErrNoTopic, "there is no topic %q", name)
}

// change runs f as the only change to the store's structure.
func (s *Store) change(f func() error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.shared.IsClosed() {
		return partition.ErrClosed
	}
	if s.readOnly {
		return partition.ErrReadOnly
	}
	return f()
}

// CreateTopic durably makes a topic with no partitions.
func (s *Store) CreateTopic(name string) (*Topic, error) {
	if err := CheckTopicName(name); err != nil {
		return nil, err
	}
	if datadir.IsBrokerMetadata(s.disk, s.dataDir, name) {
		return nil, fault.New(syscall.EINVAL, "%s is the broker's own log; choose another name", name)
	}
	t := newTopic(s, name, datadir.TopicFile{})
	err := s.change(func() error {
		if _, err := s.Topic(name); err == nil {
			return fault.Of(ErrExists, "topic %s exists", name)
		}
		if err := s.save(name+datadir.TopicSuffix, t.file); err != nil {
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
			return fault.Of(ErrHasPartitions, "topic %s has partitions; remove them first", name)
		}
		if err := datadir.RemoveIfPresent(s.disk, s.path(name+datadir.TopicSuffix)); err != nil {
			return err
		}
		s.stash.Apply(handover.Delete(t.inForceKey()))
		s.mu.Lock()
		delete(s.topics, name)
		s.mu.Unlock()
		t.arrivals.End()
		return s.disk.SyncDir(s.dataDir)
	})
}

// save durably replaces a topic's file, or that of the defaults.
func (s *Store) save(name string, file datadir.TopicFile) error {
	return s.replace(name, file.Envelope())
}

// replace durably gives one of the data directory's own files new content. The
// caller holds changing, or is Open.
func (s *Store) replace(name string, data []byte) error {
	return s.shared.Reserve.Replace(s.disk, s.dataDir, name, data)
}

func (s *Store) loadedPartitions() iter.Seq[*partition.Partition] {
	return func(yield func(*partition.Partition) bool) {
		for _, t := range s.Topics() {
			for _, p := range t.loadedPartitions() {
				if !yield(p) {
					return
				}
			}
		}
	}
}

func (s *Store) eachLoadedPartition(f func(*partition.Partition) error) error {
	var group errgroup.Group
	group.SetLimit(maxSyncs)
	for p := range s.loadedPartitions() {
		group.Go(func() error { return f(p) })
	}
	return group.Wait()
}

// afterResuming frees the retired segments that were kept in case a restored reader needed them.
func (s *Store) afterResuming() {
	for p := range s.loadedPartitions() {
		p.Set().Reap()
	}
	if s.quota != nil {
		go s.quota.Enforce()
	}
}

// Sync puts every record appended so far on the disk.
func (s *Store) Sync() error { return s.eachLoadedPartition((*partition.Partition).Sync) }

// Close syncs and closes every partition, and gives up the directory.
func (s *Store) Close() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if !s.shared.Close() {
		return nil
	}
	defer s.shared.DropMemory()
	for _, t := range s.Topics() {
		t.arrivals.End()
		for _, number := range t.Partitions() {
			t.find(number).AwaitLoad() // a partition that is loading now must be closed too
		}
	}
	return errors.Join(s.eachLoadedPartition((*partition.Partition).Close), s.unlockDirectory())
}

func (s *Store) unlockDirectory() error {
	if s.lock == nil {
		return nil
	}
	return s.lock.Close()
}

// DiskUse returns what counts against Options.MaxBytes, and that limit. Both are 0 if there is none.
func (s *Store) DiskUse() (used, limit int64) {
	if s.quota == nil {
		return 0, 0
	}
	return s.quota.Disk().Total(), s.quota.Max()
}
