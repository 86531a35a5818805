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

// claim makes the directory this process's own, and settles the defaults.
func (s *Store) claim(changes map[string]string) error {
	if _, err := merged(nil, changes); err != nil {
		return err
	}
	if err := s.makeDir(s.dir); err != nil {
		return fmt.Errorf("cannot make the data directory: %w", err)
	}
	ours, err := s.checkVersion()
	if err != nil {
		return err
	}
	if !ours {
		if err := s.checkUnused(); err != nil {
			return err
		}
	}
	if s.lock, err = s.fs.Lock(s.path(lockFile)); errors.Is(err, syscall.EBUSY) {
		return fault.New(syscall.EBUSY, "the data directory %s is in use by another topicfs or a Kafka broker; stop that one, or choose another directory with --data", s.dir)
	} else if err != nil {
		return fmt.Errorf("cannot lock the data directory: %w", err)
	}
	if err := s.settleDefaults(changes, ours); err != nil || ours {
		return err
	}
	return s.replace(s.dir, versionFile, []byte(formatVersion+"\n"))
}

func (s *Store) makeDir(dir string) error {
	if _, err := s.fs.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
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

func (s *Store) checkUnused() error {
	entries, err := s.fs.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.IsDir() && e.Name() != "lost+found" {
			return fault.New(syscall.EINVAL, "%s is not a topicfs data directory, and holds %q; choose an empty directory with --data", s.dir, e.Name())
		}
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
	if s.defaults, err = merged(saved.Settings, changes); err != nil {
		return err
	}
	if !lost && maps.Equal(s.defaults, saved.Settings) {
		return nil
	}
	return s.save(defaultsFile, topicFile{Settings: s.defaults})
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
			if s.topics[name], err = s.loadTopic(name); err != nil {
				return err
			}
		}
		if isPartition {
			s.topics[name].partitions[number] = newPartition(s.topics[name], number)
		}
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
	if isLost(err) {
		file.Settings = keepEverything()
		s.report(name, fmt.Errorf("the topic's settings are lost (%w); it keeps every record until you write its config", err))
	} else if err != nil {
		return nil, err
	}
	return newTopic(s, name, file), nil
}
