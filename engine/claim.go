package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/settings"
	"topicfs/internal/vfs"
)

const formatVersion = "1"

// keepEverything stands in for settings that are lost, since the ordinary
// defaults could delete what the lost ones kept.
func keepEverything() map[string]string {
	return map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
}

func (s *Store) open(opts Options) error {
	if _, err := merged(nil, opts.Defaults); err != nil {
		return err
	}
	if s.readOnly && (opts.Adopt || len(opts.Defaults) > 0) {
		return fault.New(syscall.EINVAL, "a read-only store can neither be adopted nor have its defaults changed")
	}
	if !s.readOnly {
		if err := s.makeDataDir(); err != nil {
			return fmt.Errorf("cannot make the data directory: %w", err)
		}
	}
	ours, err := s.checkVersion()
	if err == nil && !ours {
		err = s.checkStranger(opts.Adopt)
	}
	if err == nil && !s.readOnly {
		err = s.claim()
	}
	if err == nil {
		err = s.checkOrigin(opts.Replica, ours)
	}
	if err == nil {
		err = s.settleDefaults(opts.Defaults, ours)
	}
	if err == nil {
		err = s.loadTopics()
	}
	if err != nil || ours || s.readOnly {
		return err
	}
	if s.foreign {
		if err := s.adopt(); err != nil {
			return fmt.Errorf("cannot adopt %s: %w", s.dir, err)
		}
		s.foreign = false
	}
	// The version comes last, so that an adoption cut short is simply done again.
	return s.replace(s.dir, versionFile, []byte(formatVersion+"\n"))
}

func (s *Store) claim() (err error) {
	if s.lock, err = s.fs.Lock(s.path(lockFile)); errors.Is(err, syscall.EBUSY) {
		return fault.New(syscall.EBUSY, "the data directory %s is in use by another topicfs or a Kafka broker; stop that one, or choose another directory with --data", s.dir)
	} else if err != nil {
		return fmt.Errorf("cannot lock the data directory: %w", err)
	}
	// The last owner may have died between a change and its sync.
	if err := s.fs.SyncDir(s.dir); err != nil {
		return fmt.Errorf("cannot sync the data directory; check the disk, or mount with --read-only: %w", err)
	}
	return nil
}

func (s *Store) adopt() error {
	// Without these, a broker that gets the directory back checks every segment.
	for _, name := range []string{cleanShutdownFile, recoveryCheckpoint} {
		if err := removeIfPresent(s.fs, s.path(name)); err != nil {
			return err
		}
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
	return nil
}

func (s *Store) makeDataDir() error {
	if _, err := s.fs.Stat(s.path(versionFile)); err == nil {
		return nil
	}
	return s.makeDir(filepath.Clean(s.dir))
}

// makeDir also syncs the name of the last directory that exists, which a start
// that was cut short may have made. One that cannot be synced is not of our making.
func (s *Store) makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := s.fs.Stat(dir); err == nil {
		if err = s.fs.SyncDir(parent); errors.Is(err, syscall.EIO) || fault.IsFull(err) {
			return err
		}
		return nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.makeDir(parent); err != nil {
		return err
	}
	if err := s.fs.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return s.fs.SyncDir(parent)
}

// checkVersion reports whether topicfs has used the directory.
func (s *Store) checkVersion() (bool, error) {
	data, err := vfs.ReadFile(s.fs, s.path(versionFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if version := strings.TrimSpace(string(data)); version != formatVersion {
		return false, fault.New(syscall.EINVAL, "%s gives the format version %.20q, and this topicfs reads version %s; use a newer topicfs", s.path(versionFile), version, formatVersion)
	}
	return true, nil
}

// checkStranger decides on a directory that topicfs has not used.
func (s *Store) checkStranger(adopt bool) error {
	entries, err := s.fs.ReadDir(s.dir)
	if err != nil {
		return fmt.Errorf("cannot read the data directory: %w", err)
	}
	var other string
	for _, e := range entries {
		_, _, isPartition := parsePartitionDirName(e.Name())
		if _, suffix, _ := parseSegmentName(e.Name()); suffix == logSuffix {
			return fault.New(syscall.EINVAL, "%s is one partition's directory; give --data its parent", s.dir)
		} else if isPartition && !e.Type().IsRegular() || e.Name() == brokerIdentityFile {
			s.foreign = true
		} else if e.IsDir() && e.Name() != "lost+found" {
			other = e.Name()
		}
	}
	switch {
	case s.foreign && !adopt && !s.readOnly:
		return fault.New(syscall.EINVAL, "%s is not a topicfs data directory, and looks like Kafka's; read it with --read-only, or take it over with --adopt", s.dir)
	case !s.foreign && other != "":
		return fault.New(syscall.EINVAL, "%s is not a topicfs data directory, and holds %q; choose an empty directory with --data", s.dir, other)
	}
	return nil
}

func (s *Store) settleDefaults(changes map[string]string, expected bool) error {
	var saved topicFile
	err := readEnvelope(s.fs, s.path(defaultsFile), &saved)
	if err != nil && !isLost(err) {
		return err
	}
	if err != nil && expected {
		saved.Settings = keepEverything()
		s.report("", fmt.Errorf("the saved defaults are lost (%w); retention is off by default until you mount with --set retention.ms=", err))
	}
	lost := err != nil
	s.access = saved.Access
	if s.defaults, err = merged(saved.Settings, changes); err != nil {
		return err
	}
	if s.readOnly || !lost && maps.Equal(s.defaults, saved.Settings) {
		return nil
	}
	return s.save(defaultsFile, topicFile{Settings: s.defaults, Access: s.access})
}

// merged returns base with the changes, of which an empty one removes its key.
func merged(base, changes map[string]string) (map[string]string, error) {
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

// loadTopics finds the topics and recovers their partitions. One that fails is
// tried again on each use, and stops no other.
func (s *Store) loadTopics() error {
	entries, err := s.fs.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name, number, isPartition := parsePartitionDirName(e.Name())
		if isPartition = isPartition && !e.Type().IsRegular(); !isPartition {
			var isTopic bool
			if name, isTopic = strings.CutSuffix(e.Name(), topicSuffix); !isTopic || !topicName.MatchString(name) {
				continue
			}
		}
		if s.topics[name] == nil {
			t, err := s.loadTopic(name)
			if err != nil {
				return err
			}
			s.topics[name] = t
		}
		if isPartition {
			s.topics[name].partitions[number] = newPartition(s.topics[name], number)
		}
	}
	if s.readOnly { // a broker's partitions take long to load, so each waits for its first use
		return nil
	}
	if err := vfs.RemoveAll(s.fs, s.path(removedDir)); err != nil {
		s.report("", err)
	}
	for _, t := range s.Topics() {
		for _, number := range t.Partitions() {
			if _, err := t.Partition(context.Background(), number); err != nil {
				s.report(t.partitions[number].name, err)
			}
		}
	}
	return nil
}

func (s *Store) loadTopic(name string) (*Topic, error) {
	var file topicFile
	err := readEnvelope(s.fs, s.path(name+topicSuffix), &file)
	if isLost(err) && s.foreign {
		file.Settings = map[string]string{"retention.ms": "-1"}
	} else if isLost(err) {
		file = topicFile{Settings: keepEverything(), Access: accessTable{}.with("", Access{Mode: new(uint32(0o700))})} // nor may it show more
		s.report(name, fmt.Errorf("the topic's settings are lost (%w); it keeps every record until you write its config", err))
	} else if err != nil {
		return nil, err
	}
	return newTopic(s, name, file), nil
}
