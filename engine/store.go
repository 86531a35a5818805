package engine

import (
	"cmp"
	"errors"
	"io"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/quota"
	"topicfs/engine/txn"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
)

// Each of these also matches its errno under errors.Is.
var (
	// ErrLocked comes from Open while another store or a broker uses the directory.
	ErrLocked = fault.New(syscall.EBUSY, "the data directory is in use")
	// ErrNoTopic is for a topic that does not exist.
	ErrNoTopic = fault.New(syscall.ENOENT, "there is no such topic")
	// ErrNoTopicID is for an id that no topic has.
	ErrNoTopicID = fault.New(syscall.ENOENT, "there is no topic with that id")
	// ErrNoPartition is for a partition that does not exist.
	ErrNoPartition = fault.New(syscall.ENOENT, "there is no such partition")
	// ErrExists comes from creating a topic or a partition a second time.
	ErrExists = fault.New(syscall.EEXIST, "it exists")
	// ErrHasPartitions comes from removing a topic that is not empty.
	ErrHasPartitions = fault.New(syscall.ENOTEMPTY, "the topic has partitions")
)

// maxSyncs bounds the partitions that are synced or closed at once.
const maxSyncs = 16

// Store is an open data directory. It is safe for concurrent use.
type Store struct {
	// These are set by Open, and never change afterwards.
	shared       *partition.Resources
	dataDir      string
	disk         vfs.FS
	clock        clock.Clock
	stash        handover.Store
	readOnly     bool
	isReplica    bool
	quota        *quota.Quota // nil if the store has no limit
	keys         *keys.Indexes
	transactions *txn.Coordinator
	lock         io.Closer
	defaults     map[string]string
	// isMarkedOpen means that the directory says that clients may have read unsynced records.
	isMarkedOpen bool

	arrivals merge.Arrivals // the appends to all topics, for merges of several
	dropped  droppedFiles
	onGrowth atomic.Pointer[func(path string)]

	// changing is held for each change to topics, partitions, settings and owners, and guards the three fields
	// below it. A change waits for the disk, so look-ups take only mu.
	changing sync.Mutex
	// savedStarts is what Kafka's checkpoint file of start offsets holds, or nil if that is not known.
	// While startsTimer is set, it is what the file will hold when that fires.
	savedStarts []startLine
	startsTimer clock.Timer
	lastSerial  int64 // the last serial number that was given to a partition; see Topic.Serial

	// mu guards the fields below, and each Topic's id, file and partitions. Whoever changes those after Open
	// holds changing too, so the holder of changing may read them without mu.
	mu         sync.RWMutex
	access     datadir.AccessTable // the owner and mode of the mount's root
	origin     string
	topics     map[string]*Topic
	topicsByID map[datadir.TopicID]*Topic
}

// Dir returns the data directory.
func (s *Store) Dir() string { return s.dataDir }

// ReadOnly reports whether the store refuses all changes.
func (s *Store) ReadOnly() bool { return s.readOnly }

// Defaults returns the saved settings that hold for every topic which does not set its own, and those of the whole store.
func (s *Store) Defaults() map[string]string { return maps.Clone(s.defaults) }

// Keys returns the indexes that find a key's latest record in the store's partitions.
func (s *Store) Keys() *keys.Indexes { return s.keys }

// Transactions returns the store's transaction coordinator. That of a read-only store or a replica refuses all work.
func (s *Store) Transactions() *txn.Coordinator { return s.transactions }

// OnGrowth has f called after each append, and when a cursor moves back, with "topic/partition". f must be quick, and must not use the store.
func (s *Store) OnGrowth(f func(path string)) { s.onGrowth.Store(&f) }

// OnShortage sets who cleans a partition when the disk or the quota needs room.
func (s *Store) OnShortage(cleaner partition.Cleaner) {
	s.shared.SetCleaner(cleaner)
	if s.quota != nil {
		s.quota.EnableCleaning()
	}
}

// DiskUse returns the bytes that count against Options.MaxBytes, and that limit. Both are 0 if there is none.
func (s *Store) DiskUse() (used, limit int64) {
	if s.quota == nil {
		return 0, 0
	}
	return s.quota.Meter().Total(), s.quota.Limit()
}

func (s *Store) path(name string) string { return filepath.Join(s.dataDir, name) }

// Modified returns when the data directory last changed.
func (s *Store) Modified() time.Time { return s.modTime("") }

// modTime returns when a file in the data directory last changed or, if it is missing, when the directory did.
func (s *Store) modTime(name string) time.Time {
	for _, path := range []string{s.path(name), s.dataDir} {
		if info, err := s.disk.Stat(path); err == nil {
			return info.ModTime()
		}
	}
	return time.Unix(0, 0)
}

// Origin returns the id of the cluster that a replica follows, as given to SetOrigin, or "".
func (s *Store) Origin() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.origin
}

// SetOrigin durably saves the id of the cluster that the store follows. The store must be a replica.
func (s *Store) SetOrigin(origin string) error {
	return s.change(func() error {
		if !s.isReplica { // Writing the origin's file would turn the directory into a replica.
			return fault.New(syscall.EINVAL, "%s is no replica, so it has no origin", s.dataDir)
		}
		if err := s.replaceFile(datadir.OriginFile, []byte(origin+"\n")); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.origin = origin
		return nil
	})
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

// CheckTopicName returns an error unless a topic may have that name.
func CheckTopicName(name string) error {
	if !datadir.IsTopicName(name) {
		return fault.New(syscall.EINVAL, "%q is no topic name; use 1 to 249 of a-z A-Z 0-9 . _ - and do not start with a dot", name)
	}
	return nil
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
		if err := t.writeFile(t.file); err != nil {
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

// RemoveTopic durably removes a topic. It fails with ErrHasPartitions unless the topic is empty.
func (s *Store) RemoveTopic(name string) error {
	t, err := s.Topic(name)
	if err != nil {
		return err
	}
	return t.change(func() error {
		if t.PartitionCount() > 0 {
			return fault.Of(ErrHasPartitions, "topic %s has partitions; remove them first", name)
		}
		if err := datadir.RemoveIfPresent(s.disk, s.path(t.fileName())); err != nil {
			return err
		}
		s.stash.Apply(handover.Delete(t.activeSettingsKey()))
		s.mu.Lock()
		delete(s.topics, name)
		delete(s.topicsByID, t.id)
		s.mu.Unlock()
		t.arrivals.End()
		s.arrivals.Wake(name)
		return s.disk.SyncDir(s.dataDir)
	})
}

// change runs f with Store.changing held, unless the store is closed or read-only.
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

// replaceFile durably gives a file in the data directory new content, even on a full disk. The caller
// holds changing, or is Open.
func (s *Store) replaceFile(name string, data []byte) error {
	return s.shared.Reserve.Replace(s.disk, s.dataDir, name, data)
}

// eachLoadedPartition runs f on several partitions at once, and returns the first error.
func (s *Store) eachLoadedPartition(f func(*partition.Partition) error) error {
	var group errgroup.Group
	group.SetLimit(maxSyncs)
	for _, t := range s.Topics() {
		for _, p := range t.loadedPartitions() {
			group.Go(func() error { return f(p) })
		}
	}
	return group.Wait()
}

// Sync puts every record appended so far on the disk, and waits for any deletion that makes room for them.
func (s *Store) Sync() error {
	s.awaitDeletion()
	return s.eachLoadedPartition((*partition.Partition).Sync)
}

func (s *Store) awaitDeletion() {
	if s.quota != nil {
		s.quota.AwaitDeletion()
	}
}

// Close syncs and closes every partition, and unlocks the directory.
func (s *Store) Close() error {
	s.transactions.Stop()
	s.awaitDeletion()
	s.changing.Lock()
	defer s.changing.Unlock()
	if !s.shared.Close() {
		return nil
	}
	defer s.shared.DropMemory()
	s.arrivals.End()
	for _, t := range s.Topics() {
		t.arrivals.End()
		for _, p := range t.allPartitions() {
			p.AwaitLoad() // A partition that is loading now must be closed too.
		}
	}
	startsErr := s.saveDelayedStarts()
	err := s.eachLoadedPartition((*partition.Partition).Close)
	isTidy := s.tidyTopicFiles() == nil // If not, the version stays high, and nothing is lost.
	s.transactions.Close(err == nil && isTidy)
	if err == nil {
		err = s.dismissClients()
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return errors.Join(err, startsErr)
}

// quotaStore implements quota.Store, without adding those methods to Store.
type quotaStore struct{ s *Store }

func (q quotaStore) EvictKeys(p *partition.Partition) { q.s.keys.Evict(p) }
func (q quotaStore) DroppedBytes() int64              { return q.s.dropped.bytes.Load() }
func (q quotaStore) ShrinkDropped()                   { q.s.shrinkDropped() }

func (q quotaStore) Topics() iter.Seq2[string, []*partition.Partition] {
	return func(yield func(string, []*partition.Partition) bool) {
		for _, t := range q.s.Topics() {
			if !yield(t.name, t.loadedPartitions()) {
				return
			}
		}
	}
}

// txnStore implements txn.Store, without adding those methods to Store.
type txnStore struct{ s *Store }

func (x txnStore) Partitions() (all []*partition.Partition) {
	for _, t := range x.s.Topics() {
		all = append(all, t.allPartitions()...)
	}
	return all
}

func (x txnStore) Partition(name string) *partition.Partition {
	topic, digits, _ := strings.Cut(name, "/")
	t, noTopic := x.s.Topic(topic)
	number, noNumber := strconv.Atoi(digits)
	if noTopic != nil || noNumber != nil {
		return nil
	}
	return t.find(number)
}
