package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
)

// Topic is a named set of partitions that share their settings.
type Topic struct {
	store    *Store                            // never changes
	name     string                            // never changes
	settings atomic.Pointer[settings.Settings] // those in force; set by apply, under store.mu

	arrivals arrivals

	// Guarded by store.mu, and changed only under store.changing, but for replace in a read-only store.
	file       datadir.TopicFile
	partitions map[int]*Partition
	// staged, guarded by store.changing, has the saved settings if they are not those in force.
	staged map[string]string
}

func newTopic(s *Store, name string, file datadir.TopicFile) *Topic {
	t := &Topic{store: s, name: name, partitions: map[int]*Partition{}}
	// Staged settings take effect at the next Open only if the files that staged them are gone.
	if inForce := (map[string]string{}); s.getJSON(t.inForceKey(), &inForce) {
		t.staged, file.Settings = file.Settings, inForce
	}
	t.apply(file)
	return t
}

func (t *Topic) inForceKey() handover.Key { return handover.Key{Kind: handover.InForce, Name: t.name} }

func (t *Topic) newPartition(number int) *Partition {
	s := t.store
	p := newPartition(s.resources, fmt.Sprintf("%s/%d", t.name, number), s.path(datadir.PartitionDirName(t.name, number)), &t.settings)
	p.arrivals = &t.arrivals
	p.otherPartitions = func() []*Partition {
		s.mu.RLock()
		defer s.mu.RUnlock()
		return slices.DeleteFunc(slices.Collect(maps.Values(t.partitions)), func(other *Partition) bool { return other == p })
	}
	p.serial = s.savedSerial(p.name)
	p.startMoved = func() error { return s.change(func() error { return s.saveStartOf(t, number, p) }) }
	return p
}

func (t *Topic) apply(file datadir.TopicFile) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	t.file = file
	set := settings.Resolve(t.store.defaults, file.Settings)
	if q := t.store.quota; q != nil {
		set.FitSegments(q.max / segmentShare)
	}
	t.settings.Store(&set)
}

// save writes the topic's file, with any staged settings, and puts file in force. The
// caller holds store.changing.
func (t *Topic) save(file datadir.TopicFile) error {
	saved := file
	if t.staged != nil {
		saved.Settings = t.staged
	}
	err := t.store.save(t.name+datadir.TopicSuffix, saved)
	if err == nil {
		t.apply(file)
	}
	return err
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Config returns every setting in force, under Kafka's names.
func (t *Topic) Config() map[string]string { return t.settings.Load().Map() }

// OwnConfig returns the settings that the topic does not take from the defaults.
func (t *Topic) OwnConfig() map[string]string {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return maps.Clone(t.file.Settings)
}

// Modified returns when the topic's settings or its set of partitions last changed.
func (t *Topic) Modified() time.Time { return t.store.modTime(t.name + datadir.TopicSuffix) }

// PartitionModified returns when a partition's directory last changed. It does
// not load the partition.
func (t *Topic) PartitionModified(number int) time.Time {
	return t.store.modTime(datadir.PartitionDirName(t.name, number))
}

// touch updates the time that Modified gives. Nothing else needs it, so errors are ignored.
func (t *Topic) touch() {
	_ = t.store.disk.Chtimes(t.store.path(t.name+datadir.TopicSuffix), t.store.clock.Now())
}

func (t *Topic) change(f func() error) error {
	return t.store.change(func() error {
		if current, _ := t.store.Topic(t.name); current != t {
			return fault.Of(ErrRemoved, "topic %s was removed", t.name)
		}
		return f()
	})
}

// Configure changes the named settings, together and durably. An empty value
// goes back to the default.
func (t *Topic) Configure(changes map[string]string) error {
	return t.change(func() error {
		file, err := t.saveWith(changes)
		if err != nil {
			return err
		}
		t.staged = nil
		t.store.stash.Apply(handover.Delete(t.inForceKey()))
		t.apply(file)
		for _, p := range t.loadedPartitions() {
			p.settingsChanged()
		}
		return nil
	})
}

// Stage saves changes that take effect only when the store is next opened. The
// next Configure or Stage replaces them.
func (t *Topic) Stage(changes map[string]string) error {
	return t.change(func() error {
		t.store.putJSON(t.inForceKey(), t.file.Settings)
		file, err := t.saveWith(changes)
		if err == nil {
			t.staged = file.Settings
		}
		return err
	})
}

func (t *Topic) saveWith(changes map[string]string) (file datadir.TopicFile, err error) {
	file = t.file
	if file.Settings, err = mergeSettings(file.Settings, changes); err != nil {
		return file, err
	}
	return file, t.store.save(t.name+datadir.TopicSuffix, file)
}

// Partitions returns the numbers of the topic's partitions, in order.
func (t *Topic) Partitions() []int {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return slices.Sorted(maps.Keys(t.partitions))
}

// PartitionCount returns how many partitions the topic has.
func (t *Topic) PartitionCount() int {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return len(t.partitions)
}

// HasPartition reports whether there is a partition with that number. It loads none.
func (t *Topic) HasPartition(number int) bool { return t.find(number) != nil }

func (t *Topic) loadedPartitions() []*Partition {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(t.partitions)), func(p *Partition) bool { return !p.loaded.Load() })
}

func (t *Topic) find(number int) *Partition {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.partitions[number]
}

// Partition returns the partition with that number, loading it if need be.
func (t *Topic) Partition(ctx context.Context, number int) (*Partition, error) {
	p := t.find(number)
	if p == nil {
		return nil, fault.Of(ErrNoPartition, "topic %s has no partition %d", t.name, number)
	}
	p, err := t.loadCurrent(ctx, p)
	if err != nil {
		return nil, fmt.Errorf("cannot load %s: %w", p.dir, err)
	}
	return p, nil
}

// CreatePartition durably makes an empty partition.
func (t *Topic) CreatePartition(number int) (*Partition, error) {
	return t.CreatePartitionWith(number, nil)
}

// CreatePartitionWith is CreatePartition for a partition that has owners and modes from its first moment.
func (t *Topic) CreatePartitionWith(number int, access PartitionAccess) (*Partition, error) {
	const longestFileName = 255
	if number < 0 || number > math.MaxInt32 {
		return nil, invalid("%d is no partition number; use 0 to %d", number, math.MaxInt32)
	}
	if len(datadir.PartitionDirName(t.name, number)) > longestFileName {
		return nil, fault.Of(errNameTooLong, "the topic's name and the partition's number must fit in a file name of %d bytes", longestFileName)
	}
	s, p := t.store, t.newPartition(number)
	p.isNew = true
	if err := t.CheckRoomForPartition(0); err != nil {
		return nil, err
	}
	err := t.change(func() error {
		if t.find(number) != nil {
			return fault.Of(ErrExists, "partition %s exists", p.name)
		}
		if err := t.resetAccess(strconv.Itoa(number), access); err != nil {
			return err
		}
		s.giveSerial(p)
		if err := s.disk.Mkdir(p.dir); err != nil {
			return err
		}
		if err := errors.Join(p.ensureLoaded(context.Background()), s.disk.SyncDir(s.dataDir)); err != nil {
			p.release()
			return errors.Join(err, vfs.RemoveAll(s.disk, p.dir))
		}
		t.touch()
		s.mu.Lock()
		defer s.mu.Unlock()
		t.partitions[number] = p
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// CheckRoomForPartition fails unless Options.MaxBytes leaves room for a new partition with so many bytes of records.
func (t *Topic) CheckRoomForPartition(size int) error {
	return t.store.quota.within(t.name, need{bytes: 16<<10 + size}, func() error { return nil })
}

// RemovePartition removes a partition that holds no records.
func (t *Topic) RemovePartition(number int) error { return t.removePartition(number, false) }

// DropPartition removes a partition with its records.
func (t *Topic) DropPartition(number int) error { return t.removePartition(number, true) }

func (t *Topic) removePartition(number int, withRecords bool) error {
	p, err := t.Partition(context.Background(), number)
	if err != nil {
		return err
	}
	// moveAway checks this again, but may first wait for a sync while it blocks all other changes.
	if err := p.checkEmpty(); err != nil && !withRecords {
		return err
	}
	s := t.store
	return t.change(func() error {
		removed := s.path(datadir.RemovedDir)
		if _, err := s.disk.Stat(removed); err == nil { // an earlier removal failed half way
			if err := s.clearRemoved(); err != nil {
				return err
			}
		}
		if err := p.moveAway(removed, withRecords); err != nil {
			return err
		}
		s.mu.Lock()
		delete(t.partitions, number)
		s.mu.Unlock()
		t.touch()
		return errors.Join(s.clearRemoved(), s.saveStartOf(t, number, p))
	})
}

// clearRemoved deletes a partition that was moved away. It syncs the move first, or a
// crash could bring the partition back with some of its files gone.
func (s *Store) clearRemoved() error {
	if err := s.disk.SyncDir(s.dataDir); err != nil {
		return err
	}
	return vfs.RemoveAll(s.disk, s.path(datadir.RemovedDir))
}

// CheckTopicName returns an error unless a topic may have that name.
func CheckTopicName(name string) error {
	if !datadir.IsTopicName(name) {
		return invalid("%q is no topic name; use 1 to 249 of a-z A-Z 0-9 . _ - and do not start with a dot", name)
	}
	return nil
}
