package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/engine/quota"
	"topicfs/engine/txn"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
)

// Options says how to open a store. The zero value is ready to use.
type Options struct {
	// Defaults changes the saved settings that hold for every topic which does not set its own.
	// An empty value clears one.
	Defaults map[string]string
	// ReadOnly shows the directory, which may be a running broker's, and never writes to it or locks it.
	// Each partition shows the records that it had at its first use.
	ReadOnly bool
	// Adopt takes over a directory that Kafka wrote. Its topics keep their records for ever, and its open
	// transactions are aborted.
	Adopt bool
	// ReadUncommitted shows the records of aborted and open transactions.
	ReadUncommitted bool
	// Replica says that the store is a local copy of a Kafka cluster. Every Open of a directory must agree on this.
	Replica bool
	// ForClients says that Kafka's clients will be served. The store then saves its topics' ids, and raises the
	// leader epochs after a crash.
	ForClients bool
	// MaxBytes bounds the size of the data directory, unless it is 0. Package quota says how room is made.
	MaxBytes int64
	// OtherBytes of MaxBytes are kept free for files that the store does not write, such as the daemon's log.
	OtherBytes int64
	// StartHint is advice to add to the error for an offset before a partition's start.
	StartHint string

	// Report is told of faults that no call returns, such as a failed background flush. path is
	// "topic/number", a topic, or empty. It may be called under any lock, so it must not use the store.
	Report func(path string, err error)
	// Logger is told the progress of long reads, such as indexing and compaction.
	Logger *slog.Logger
	// OnSync is told how long each sync of a segment took.
	OnSync func(time.Duration)
	// Handover keeps what the next process needs to restore this one's open views and streams.
	Handover handover.Store

	// FS and Clock let tests replace the disk and the time.
	FS    vfs.FS
	Clock clock.Clock
}

// Open opens the store in dir, making it if need be, and recovers it if it was not closed.
// It fails with ErrLocked while another process has the store open.
func Open(dir string, opts Options) (*Store, error) {
	s := newStore(dir, opts)
	if err := s.open(opts); err != nil {
		s.isMarkedOpen = false // Some epochs may have yet to rise, so the mark must stay on the disk.
		return nil, errors.Join(err, s.Close())
	}
	s.shared.SaveClock()
	isResuming := s.stash.WhenResumed(s.afterResuming)
	if !isResuming {
		s.transactions.Start()
	}
	if !isResuming && s.quota != nil {
		s.quota.EnforceAtOpen()
	}
	s.saveStartsIfBehind()
	_ = s.shared.Reserve.Require() // This makes the file of reserved space. A full disk must not stop Open.
	return s, nil
}

func newStore(dir string, opts Options) *Store {
	s := &Store{dataDir: dir, readOnly: opts.ReadOnly, isReplica: opts.Replica, topics: map[string]*Topic{}, topicsByID: map[datadir.TopicID]*Topic{}}
	hasRoomForKeys := func(int) bool { return true }
	if opts.MaxBytes > 0 && !opts.ReadOnly {
		s.quota = quota.New(quotaStore{s}, cmp.Or[vfs.FS](opts.FS, vfs.OS{}), dir, opts.MaxBytes, opts.OtherBytes)
		opts.FS = s.quota.Meter()
		hasRoomForKeys = s.quota.HasRoomForKeys
	}
	s.shared = partition.NewResources(dir, partition.Options{
		ReadOnly: opts.ReadOnly, ReadUncommitted: opts.ReadUncommitted, Replica: opts.Replica, StartHint: opts.StartHint,
		Report: opts.Report, Logger: opts.Logger, OnSync: opts.OnSync, Handover: opts.Handover, FS: opts.FS, Clock: opts.Clock,
	})
	if s.quota != nil {
		s.shared.Quota = s.quota
	}
	s.shared.Clients.Present = opts.ForClients
	s.disk = s.shared.ForSegments.Disk
	s.clock = s.shared.ForSegments.Clock
	s.stash = s.shared.ForSets.Stash
	s.keys = keys.NewIndexes(s.shared, hasRoomForKeys)
	s.transactions = txn.New(txnStore{s}, dir, s.shared)
	return s
}

// afterResuming runs once the last process's open files have been restored. Until then, no deleted
// segment could be freed, since one of those files might still be reading it.
func (s *Store) afterResuming() {
	s.transactions.Start()
	for _, t := range s.Topics() {
		for _, p := range t.loadedPartitions() {
			p.Set().Reap()
		}
	}
	if s.quota != nil {
		go s.quota.Enforce()
	}
}

func (s *Store) open(opts Options) error {
	if _, err := mergeSettings(nil, opts.Defaults, settings.CheckDefault); err != nil {
		return err
	}
	if s.readOnly && (opts.Adopt || len(opts.Defaults) > 0) {
		return fault.New(syscall.EINVAL, "a read-only store can neither be adopted nor have its defaults changed")
	}
	isOurs, err := s.identifyDirectory(opts.Adopt)
	if err != nil {
		return err
	}
	if err := s.takeDirectory(); err != nil {
		return err
	}
	if err := s.checkOrigin(isOurs); err != nil {
		return err
	}
	isAdopting := s.shared.ForSegments.FromBroker && !s.readOnly
	if isAdopting {
		if err := datadir.ForgetPartitions(s.disk, s.dataDir); err != nil {
			return err
		}
	}
	if err := s.loadDefaults(opts.Defaults, isOurs); err != nil {
		return err
	}
	if s.readOnly { // A broker's partitions take long to load, so each waits for its first use.
		return s.findTopics()
	}
	if err := s.shared.LoadClock(); err != nil {
		return err
	}
	if err := s.loadClients(); err != nil {
		return err
	}
	if err := s.findTopics(); err != nil {
		return err
	}
	if err := s.tidyTopicFiles(); err != nil { // The last process may have died between a change and its sync.
		s.shared.ReportAt("", fmt.Errorf("a power cut may undo the last change of an owner or a mode; check the disk: %w", err))
	}
	s.loadPartitions()
	if !isOurs {
		if err := s.makeOurs(isAdopting); err != nil {
			return err
		}
	}
	if err := s.admitClients(); err != nil || s.isReplica {
		return err
	}
	return s.transactions.Load()
}

// makeOurs marks a new directory, or a Kafka broker's, as a store.
func (s *Store) makeOurs(isAdopting bool) error {
	if isAdopting {
		if err := s.adopt(); err != nil {
			return fmt.Errorf("cannot adopt %s: %w", s.dataDir, err)
		}
		s.shared.ForSegments.FromBroker = false
	}
	// The version file comes last, so that an adoption which a crash cuts short is simply done again.
	return s.replaceFile(datadir.VersionFile, []byte(datadir.Version))
}

// identifyDirectory makes the data directory if need be, and reports whether topicfs was the last to use it.
// It refuses to write to a Kafka broker's directory, unless mayAdopt is set.
func (s *Store) identifyDirectory(mayAdopt bool) (isOurs bool, err error) {
	_, noVersion := s.disk.Stat(s.path(datadir.VersionFile))
	if noVersion != nil && !s.readOnly {
		if err := datadir.MakeDir(s.disk, filepath.Clean(s.dataDir)); err != nil {
			return false, fmt.Errorf("cannot make the data directory: %w", err)
		}
	}
	isOurs, err = datadir.IsOurs(s.disk, s.dataDir)
	if err != nil || isOurs {
		return isOurs, err
	}
	s.shared.ForSegments.FromBroker, err = datadir.BelongsToBroker(s.disk, s.dataDir)
	switch {
	case err != nil || !s.shared.ForSegments.FromBroker || mayAdopt || s.readOnly:
		return false, err
	case noVersion == nil:
		return false, fault.Of(datadir.ErrBrokerDir, "a Kafka broker has used %s since topicfs did", s.dataDir)
	}
	return false, fault.Of(datadir.ErrBrokerDir, "%s is not a topicfs data directory, and looks like Kafka's", s.dataDir)
}

// takeDirectory locks a writable store's directory, syncs it, and has any quota count its files.
func (s *Store) takeDirectory() (err error) {
	if s.readOnly {
		return nil
	}
	s.lock, err = s.disk.Lock(s.path(datadir.LockFile))
	if errors.Is(err, syscall.EBUSY) {
		return fault.Of(ErrLocked, "the data directory %s is in use by another topicfs or a Kafka broker", s.dataDir)
	} else if err != nil {
		return fmt.Errorf("cannot lock the data directory: %w", err)
	}
	// The last process to use the directory may have died between a change and its sync.
	if err := s.disk.SyncDir(s.dataDir); err != nil {
		return fault.Of(datadir.ErrUnsyncable, "cannot sync the data directory: %w", err)
	}
	if s.quota == nil {
		return nil
	}
	if err := s.quota.Meter().Count(); err != nil {
		return err
	}
	return s.uncountDropped()
}

// checkOrigin refuses to open a cluster's replica as an ordinary store, which could add records that the
// cluster lacks. It refuses the reverse too, which could delete a store's only copy of its records.
func (s *Store) checkOrigin(isOurs bool) error {
	data, err := vfs.ReadFile(s.disk, s.path(datadir.OriginFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.origin = strings.TrimSpace(string(data))
	wasReplica := err == nil
	switch {
	case wasReplica == s.isReplica || wasReplica && s.readOnly:
		return nil
	case wasReplica && s.origin == "":
		// The replica never reached its cluster, so it is empty. Creating the first topic syncs this removal.
		return s.disk.Remove(s.path(datadir.OriginFile))
	case wasReplica:
		return fault.Of(datadir.ErrReplica, "%s is a replica of a cluster", s.dataDir)
	case isOurs || s.shared.ForSegments.FromBroker:
		return fault.Of(datadir.ErrNoReplica, "%s holds records of its own, so it cannot be a cluster's replica", s.dataDir)
	}
	return s.replaceFile(datadir.OriginFile, nil)
}

// keepEverything returns the settings that stand in for lost ones. The ordinary defaults could delete
// records that the lost settings kept.
func keepEverything() map[string]string { return settings.KeepEverything() }

// loadDefaults reads the saved default settings, applies changes to them, and saves the result if it differs.
func (s *Store) loadDefaults(changes map[string]string, shouldExist bool) error {
	var saved datadir.TopicFile
	err := datadir.ReadEnvelope(s.disk, s.path(datadir.DefaultsFile), &saved)
	isLost := datadir.IsLost(err)
	if err != nil && !isLost {
		return err
	}
	if isLost && shouldExist {
		saved.Settings = keepEverything()
		s.shared.ReportAt("", fault.Of(datadir.ErrDefaultsLost, "the saved defaults are lost (%w), so retention is off by default", err))
	}
	s.access = saved.Access
	s.defaults, err = mergeSettings(saved.Settings, changes, settings.CheckDefault)
	if err != nil {
		return err
	}
	if s.readOnly || !isLost && maps.Equal(s.defaults, saved.Settings) {
		return nil
	}
	return s.saveDefaults(s.access)
}

// saveDefaults writes the file that holds the default settings, and the owner and mode of the mount's root.
func (s *Store) saveDefaults(access datadir.AccessTable) error {
	return s.replaceFile(datadir.DefaultsFile, datadir.TopicFile{Settings: s.defaults, Access: access}.Envelope())
}

// findTopics reads the topics' settings and lists their partitions. It loads no partition.
func (s *Store) findTopics() error {
	entries, err := s.disk.ReadDir(s.dataDir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name, number, isPartition := datadir.ParsePartitionDirName(e.Name())
		isPartition = isPartition && !e.Type().IsRegular()
		if !isPartition {
			name = strings.TrimSuffix(e.Name(), datadir.TopicSuffix)
			if name == e.Name() || !datadir.IsTopicName(name) {
				continue
			}
		}
		if !s.readOnly && datadir.IsBrokerMetadata(s.disk, s.dataDir, name) {
			continue
		}
		t := s.topics[name]
		if t == nil {
			t, err = s.loadTopic(name)
			if err != nil {
				return err
			}
			s.topics[name] = t
		}
		if isPartition {
			p := t.newPartition(number)
			t.partitions[number] = p
			t.serials[number] = s.savedSerial(p.Name())
		}
	}
	s.findTopicIDs()
	return nil
}

func (s *Store) loadTopic(name string) (*Topic, error) {
	file, hasChanges, err := datadir.ReadTopicFile(s.disk, s.path(name+datadir.TopicSuffix))
	switch {
	case datadir.IsLost(err) && s.shared.ForSegments.FromBroker: // Kafka keeps its topics' settings elsewhere.
		file.Settings = map[string]string{"retention.ms": "-1"}
	case datadir.IsLost(err):
		// The topic's owners and modes are lost with its settings, so it is closed to other users.
		file = datadir.TopicFile{Settings: keepEverything(), Access: datadir.AccessTable{"": {"": {Mode: new(uint32(0o700))}}}}
		s.shared.ReportAt(name, fault.Of(datadir.ErrSettingsLost, "the topic's settings are lost (%w), so it keeps every record", err))
	case err != nil:
		return nil, err
	}
	t := newTopic(s, name, file)
	t.onDisk.hasChanges = hasChanges
	return t, nil
}

// maxLoads bounds the partitions that are recovered at once, since each may decompress a large batch.
const maxLoads = 8

// loadPartitions loads every partition, and reports those that fail. It first finishes any removal of a
// partition that a crash cut short.
func (s *Store) loadPartitions() {
	if err := vfs.RemoveAll(s.disk, s.path(datadir.RemovedDir)); err != nil {
		s.shared.ReportAt("", err)
	}
	var loads errgroup.Group
	loads.SetLimit(1)
	// At a restart, the mount's programs are blocked until the partitions have loaded. With clients, or at an
	// upgrade, each load may wait for a sync.
	if s.stash.Resuming() || s.shared.Clients.Any() || s.shared.PredatesArrivals {
		loads.SetLimit(maxLoads)
	}
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			loads.Go(func() error {
				if _, err := t.Partition(context.Background(), number); err != nil {
					s.shared.ReportAt(t.find(number).Name(), err)
				}
				return nil
			})
		}
	}
	_ = loads.Wait() // Each load has reported its own error.
}
