package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// keepEverything returns the settings that stand in for lost ones. The ordinary
// defaults could delete records that the lost settings kept.
func keepEverything() map[string]string {
	return map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
}

func (s *Store) open(opts Options) error {
	if _, err := mergeSettings(nil, opts.Defaults); err != nil {
		return err
	}
	if s.readOnly && (opts.Adopt || len(opts.Defaults) > 0) {
		return fault.New(syscall.EINVAL, "a read-only store can neither be adopted nor have its defaults changed")
	}
	if _, missing := s.disk.Stat(s.path(datadir.VersionFile)); missing != nil && !s.readOnly {
		if err := datadir.MakeDir(s.disk, filepath.Clean(s.dataDir)); err != nil {
			return fmt.Errorf("cannot make the data directory: %w", err)
		}
	}
	ours, err := datadir.IsOurs(s.disk, s.dataDir)
	if err == nil && !ours {
		s.shared.ForSegments.FromBroker, err = datadir.BelongsToBroker(s.disk, s.dataDir)
	}
	if err == nil && s.shared.ForSegments.FromBroker && !opts.Adopt && !s.readOnly {
		err = s.refuseBrokersDirectory()
	}
	if err == nil && !s.readOnly {
		err = s.lockDirectory()
	}
	if err == nil && s.quota != nil {
		err = errors.Join(s.quota.Disk().Count(), s.uncountDropped())
	}
	if err == nil {
		err = s.checkOrigin(opts.Replica, ours)
	}
	if err == nil && s.shared.ForSegments.FromBroker && !s.readOnly {
		err = datadir.ForgetPartitions(s.disk, s.dataDir)
	}
	if err == nil {
		err = s.loadDefaults(opts.Defaults, ours)
	}
	if err == nil && !s.readOnly {
		err = s.shared.LoadCalendar()
	}
	if err == nil {
		err = s.loadTopics()
	}
	if err != nil || ours || s.readOnly {
		return err
	}
	if s.shared.ForSegments.FromBroker {
		if err := s.adopt(); err != nil {
			return fmt.Errorf("cannot adopt %s: %w", s.dataDir, err)
		}
		s.shared.ForSegments.FromBroker = false
	}
	// The version comes last, so that an adoption cut short is simply done again.
	return s.replace(datadir.VersionFile, []byte(datadir.Version))
}

func (s *Store) refuseBrokersDirectory() error {
	if _, missing := s.disk.Stat(s.path(datadir.VersionFile)); missing == nil {
		return fault.Of(datadir.ErrBrokerDir, "a Kafka broker has used %s since topicfs did", s.dataDir)
	}
	return fault.Of(datadir.ErrBrokerDir, "%s is not a topicfs data directory, and looks like Kafka's", s.dataDir)
}

func (s *Store) lockDirectory() (err error) {
	if s.lock, err = s.disk.Lock(s.path(datadir.LockFile)); errors.Is(err, syscall.EBUSY) {
		return fault.Of(ErrLocked, "the data directory %s is in use by another topicfs or a Kafka broker", s.dataDir)
	} else if err != nil {
		return fmt.Errorf("cannot lock the data directory: %w", err)
	}
	// The last process to use the directory may have died between a change and its sync.
	if err := s.disk.SyncDir(s.dataDir); err != nil {
		return fault.Of(datadir.ErrUnsyncable, "cannot sync the data directory: %w", err)
	}
	return nil
}

func (s *Store) adopt() error {
	// Without this and its recovery points, a broker that gets the directory back checks every segment.
	if err := datadir.RemoveIfPresent(s.disk, s.path(datadir.CleanShutdownFile)); err != nil {
		return err
	}
	for _, t := range s.Topics() {
		if err := t.Configure(nil); err != nil {
			return err
		}
		for _, number := range t.Partitions() {
			p, err := t.Partition(context.Background(), number)
			if err != nil {
				return err
			}
			if err := p.AbortTransactions(); err != nil {
				return err
			}
		}
	}
	// This comes last, since it is what marks a directory of ours as a broker's again.
	return datadir.RemoveIfPresent(s.disk, s.path(datadir.RecoveryCheckpoint))
}

func (s *Store) loadDefaults(changes map[string]string, shouldExist bool) error {
	var saved datadir.TopicFile
	err := datadir.ReadEnvelope(s.disk, s.path(datadir.DefaultsFile), &saved)
	if err != nil && !datadir.IsLost(err) {
		return err
	}
	if err != nil && shouldExist {
		saved.Settings = keepEverything()
		s.shared.ReportAt("", fault.Of(datadir.ErrDefaultsLost, "the saved defaults are lost (%w), so retention is off by default", err))
	}
	lost := err != nil
	s.access = saved.Access
	if s.defaults, err = mergeSettings(saved.Settings, changes); err != nil {
		return err
	}
	if s.readOnly || !lost && maps.Equal(s.defaults, saved.Settings) {
		return nil
	}
	return s.save(datadir.DefaultsFile, datadir.TopicFile{Settings: s.defaults, Access: s.access})
}

// mergeSettings returns base with the changes, which it checks. An empty value removes its key.
func mergeSettings(base, changes map[string]string) (map[string]string, error) {
	result := map[string]string{}
	maps.Copy(result, base)
	for key, value := range changes {
		value, err := settings.Check(key, value)
		if err != nil {
			return nil, err
		}
		if result[key] = value; value == "" {
			delete(result, key)
		}
	}
	return result, nil
}

// loadTopics finds the topics and loads their partitions. A partition that fails to load
// stops no other, and is tried again at each use.
func (s *Store) loadTopics() error {
	entries, err := s.disk.ReadDir(s.dataDir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name, number, isPartition := datadir.ParsePartitionDirName(e.Name())
		if isPartition = isPartition && !e.Type().IsRegular(); !isPartition {
			var isTopic bool
			if name, isTopic = strings.CutSuffix(e.Name(), datadir.TopicSuffix); !isTopic || !datadir.IsTopicName(name) {
				continue
			}
		}
		if !s.readOnly && datadir.IsBrokerMetadata(s.disk, s.dataDir, name) {
			continue
		}
		if s.topics[name] == nil {
			t, err := s.loadTopic(name)
			if err != nil {
				return err
			}
			s.topics[name] = t
		}
		if isPartition {
			t := s.topics[name]
			t.partitions[number] = t.newPartition(number)
			t.serials[number] = s.savedSerial(t.partitions[number].Name())
		}
	}
	if s.readOnly { // a broker's partitions take long to load, so each waits for its first use
		return nil
	}
	if err := vfs.RemoveAll(s.disk, s.path(datadir.RemovedDir)); err != nil {
		s.shared.ReportAt("", err)
	}
	var loads errgroup.Group
	if loads.SetLimit(1); s.stash.Resuming() { // callers are waiting
		loads.SetLimit(maxLoads)
	}
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			loads.Go(func() error {
				if _, err := t.Partition(context.Background(), number); err != nil {
					s.shared.ReportAt(t.partitions[number].Name(), err)
				}
				return nil
			})
		}
	}
	return loads.Wait()
}

func (s *Store) loadTopic(name string) (*Topic, error) {
	var file datadir.TopicFile
	err := datadir.ReadEnvelope(s.disk, s.path(name+datadir.TopicSuffix), &file)
	if datadir.IsLost(err) && s.shared.ForSegments.FromBroker {
		file.Settings = map[string]string{"retention.ms": "-1"}
	} else if datadir.IsLost(err) {
		// The topic's owners and modes are lost too, so it is closed to other users.
		file = datadir.TopicFile{Settings: keepEverything(), Access: datadir.AccessTable{}.With("", datadir.Access{Mode: new(uint32(0o700))})}
		s.shared.ReportAt(name, fault.Of(datadir.ErrSettingsLost, "the topic's settings are lost (%w), so it keeps every record", err))
	} else if err != nil {
		return nil, err
	}
	return newTopic(s, name, file), nil
}
