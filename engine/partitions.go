package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"syscall"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

func (t *Topic) newPartition(number int) *partition.Partition {
	return partition.New(t.store.shared, partitionTopic{t}, fmt.Sprintf("%s/%d", t.name, number), t.store.path(datadir.PartitionDirName(t.name, number)))
}

// partitionTopic is a topic as its partitions see it.
type partitionTopic struct{ t *Topic }

func (pt partitionTopic) Name() string { return pt.t.name }

func (pt partitionTopic) Settings() *settings.Settings { return pt.t.settings.Load() }

func (pt partitionTopic) OthersThan(p *partition.Partition) []*partition.Partition {
	pt.t.store.mu.RLock()
	defer pt.t.store.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(pt.t.partitions)), func(other *partition.Partition) bool { return other == p })
}

func (pt partitionTopic) Grew(name string, number int, end int64) {
	pt.t.arrivals.Note(number, end)
	if f := pt.t.store.onGrowth.Load(); f != nil {
		(*f)(name)
	}
}

func (pt partitionTopic) StartMoved(p *partition.Partition) error {
	s := pt.t.store
	return s.change(func() error { return s.saveStartOf(pt.t, p.Number(), p) })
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

func (t *Topic) loadedPartitions() []*partition.Partition {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(t.partitions)), func(p *partition.Partition) bool { return !p.IsLoaded() })
}

func (t *Topic) find(number int) *partition.Partition {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.partitions[number]
}

// LoadedPartition returns a partition, or nil if it would first have to be loaded.
func (t *Topic) LoadedPartition(number int) *partition.Partition {
	if p := t.find(number); p != nil && p.IsLoaded() {
		return p
	}
	return nil
}

// Partition returns the partition with that number, loading it if need be.
func (t *Topic) Partition(ctx context.Context, number int) (*partition.Partition, error) {
	p := t.find(number)
	if p == nil {
		return nil, fault.Of(ErrNoPartition, "topic %s has no partition %d", t.name, number)
	}
	p, err := t.loadCurrent(ctx, p)
	if err != nil {
		return nil, fmt.Errorf("cannot load %s: %w", p.Dir().Path, err)
	}
	return p, nil
}

// loadCurrent loads p, or a new partition in its place if p is outdated.
func (t *Topic) loadCurrent(ctx context.Context, p *partition.Partition) (*partition.Partition, error) {
	for reloads := 0; ; reloads++ {
		if p.Dir().IsOutdated() {
			p = t.replace(p)
		}
		if err := p.EnsureLoaded(ctx); !p.Dir().IsOutdated() || reloads == partition.MaxReloads {
			return p, err
		}
	}
}

func (t *Topic) replace(old *partition.Partition) *partition.Partition {
	t.store.mu.Lock()
	current := t.partitions[old.Dir().Number]
	first := current == old
	if first {
		current = t.newPartition(old.Dir().Number)
		t.partitions[old.Dir().Number] = current
	}
	t.store.mu.Unlock()
	if first {
		old.Abandon()
	}
	return current
}

// CreatePartition durably makes an empty partition.
func (t *Topic) CreatePartition(number int) (*partition.Partition, error) {
	return t.CreatePartitionWith(number, nil)
}

// CreatePartitionWith is CreatePartition for a partition that has owners and modes from its first moment.
func (t *Topic) CreatePartitionWith(number int, access PartitionAccess) (*partition.Partition, error) {
	const longestFileName = 255
	if number < 0 || number > math.MaxInt32 {
		return nil, fault.New(syscall.EINVAL, "%d is no partition number; use 0 to %d", number, math.MaxInt32)
	}
	if len(datadir.PartitionDirName(t.name, number)) > longestFileName {
		return nil, fault.New(syscall.ENAMETOOLONG, "the topic's name and the partition's number must fit in a file name of %d bytes", longestFileName)
	}
	s, p := t.store, t.newPartition(number)
	if err := t.CheckRoomForPartition(0); err != nil {
		return nil, err
	}
	err := t.change(func() error {
		if t.find(number) != nil {
			return fault.Of(ErrExists, "partition %s exists", p.Name())
		}
		if err := t.resetAccess(strconv.Itoa(number), access); err != nil {
			return err
		}
		serial := s.newSerial(p.Name())
		if err := p.Create(); err != nil {
			return err
		}
		t.touch()
		s.mu.Lock()
		defer s.mu.Unlock()
		t.partitions[number], t.serials[number] = p, serial
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// CheckRoomForPartition fails unless Options.MaxBytes leaves room for a new partition with so many bytes of records.
func (t *Topic) CheckRoomForPartition(size int) error {
	return t.store.shared.Quota.Within(t.name, partition.Need{Bytes: 16<<10 + size}, func() error { return nil })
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
	if err := p.CheckEmpty(); err != nil && !withRecords {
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
		if err := p.MoveAway(removed, withRecords); err != nil {
			return err
		}
		s.mu.Lock()
		delete(t.partitions, number)
		delete(t.serials, number)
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
