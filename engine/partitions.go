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
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/vfs"
)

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

// HasPartition reports whether the topic has a partition with that number. It does not load it.
func (t *Topic) HasPartition(number int) bool { return t.find(number) != nil }

// PartitionModified returns when a partition's directory last changed. It does not load the partition.
func (t *Topic) PartitionModified(number int) time.Time {
	return t.store.modTime(datadir.PartitionDirName(t.name, number))
}

// find returns a partition, which may not be loaded yet, or nil if the topic has none with that number.
func (t *Topic) find(number int) *partition.Partition {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.partitions[number]
}

func (t *Topic) allPartitions() []*partition.Partition {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return slices.Collect(maps.Values(t.partitions))
}

func (t *Topic) loadedPartitions() []*partition.Partition {
	return slices.DeleteFunc(t.allPartitions(), func(p *partition.Partition) bool { return !p.IsLoaded() })
}

// LoadedPartition returns the partition with that number, or nil if it is missing or not loaded yet.
func (t *Topic) LoadedPartition(number int) *partition.Partition {
	if p := t.find(number); p != nil && p.IsLoaded() {
		return p
	}
	return nil
}

// Partition returns the partition with that number, loading it if need be. In a read-only store, it loads
// the partition anew if another process has compacted it or deleted from it since.
func (t *Topic) Partition(ctx context.Context, number int) (*partition.Partition, error) {
	p := t.find(number)
	if p == nil {
		return nil, fault.Of(ErrNoPartition, "topic %s has no partition %d", t.name, number)
	}
	if !p.IsLoaded() {
		defer t.store.transactions.PartitionLoaded()
	}
	var err error
	for range 1 + partition.MaxReloads {
		if p.Dir().IsOutdated() {
			p = t.replaceOutdated(p)
		}
		err = p.EnsureLoaded(ctx)
		if !p.Dir().IsOutdated() {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load %s: %w", p.Dir().Path, err)
	}
	return p, nil
}

// replaceOutdated puts a partition that is not loaded yet in the place of old, unless another caller has
// done so. It returns the partition that has that place now.
func (t *Topic) replaceOutdated(old *partition.Partition) *partition.Partition {
	t.store.mu.Lock()
	current := t.partitions[old.Number()]
	isFirst := current == old
	if isFirst {
		current = t.newPartition(old.Number())
		t.partitions[old.Number()] = current
	}
	t.store.mu.Unlock()
	if isFirst {
		old.Abandon()
	}
	return current
}

func (t *Topic) newPartition(number int) *partition.Partition {
	dir := t.store.path(datadir.PartitionDirName(t.name, number))
	return partition.New(t.store.shared, partitionTopic{t}, fmt.Sprintf("%s/%d", t.name, number), dir)
}

// CreatePartition durably makes an empty partition.
func (t *Topic) CreatePartition(number int) (*partition.Partition, error) {
	return t.CreatePartitionWith(number, nil)
}

// CreatePartitionWith durably makes an empty partition that has the given owners and modes from its first moment.
func (t *Topic) CreatePartitionWith(number int, access PartitionAccess) (*partition.Partition, error) {
	const longestFileName = 255
	if number < 0 || number > math.MaxInt32 {
		return nil, fault.New(syscall.EINVAL, "%d is no partition number; use 0 to %d", number, math.MaxInt32)
	}
	if len(datadir.PartitionDirName(t.name, number)) > longestFileName {
		return nil, fault.New(syscall.ENAMETOOLONG, "the topic's name and the partition's number must fit in a file name of %d bytes", longestFileName)
	}
	if err := t.CheckRoomForPartition(0); err != nil {
		return nil, err
	}
	p := t.newPartition(number)
	err := t.change(func() error {
		if t.HasPartition(number) {
			return fault.Of(ErrExists, "partition %s exists", p.Name())
		}
		if err := t.store.transactions.ForgetPartition(p.Name()); err != nil {
			return err
		}
		if err := t.resetAccess(strconv.Itoa(number), access); err != nil {
			return err
		}
		if t.PartitionCount() == 0 {
			t.setID(datadir.NewTopicID())
		}
		serial := t.store.newSerial(p.Name())
		if err := p.Create(); err != nil {
			return err
		}
		t.touch()
		t.store.mu.Lock()
		defer t.store.mu.Unlock()
		t.partitions[number] = p
		t.serials[number] = serial
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// CheckRoomForPartition fails unless Options.MaxBytes leaves room for a new partition with size bytes of records.
// Like an append, it may delete old records to make that room.
func (t *Topic) CheckRoomForPartition(size int) error {
	const emptyPartitionSize = 16 << 10
	needed := partition.Need{Bytes: emptyPartitionSize + size}
	if err := t.store.shared.Quota.Claim(t.name, needed); err != nil {
		return err
	}
	t.store.shared.Quota.Unclaim(needed)
	return nil
}

// RemovePartition durably removes a partition. It fails with partition.ErrHasRecords unless that is empty.
func (t *Topic) RemovePartition(number int) error { return t.removePartition(number, false) }

// DropPartition durably removes a partition with all its records.
func (t *Topic) DropPartition(number int) error { return t.removePartition(number, true) }

func (t *Topic) removePartition(number int, withRecords bool) error {
	p, err := t.Partition(context.Background(), number)
	if err != nil {
		return err
	}
	// MoveAway checks this too, but it may first wait for a sync, and all other changes would wait with it.
	if err := p.CheckEmpty(); err != nil && !withRecords {
		return err
	}
	s := t.store
	return t.change(func() error {
		removed := s.path(datadir.RemovedDir)
		if _, err := s.disk.Stat(removed); err == nil { // An earlier removal has failed half way.
			if err := s.clearRemoved(); err != nil {
				return err
			}
		}
		if err := t.outliveEpochOf(p); err != nil {
			return err
		}
		if err := p.MoveAway(removed, withRecords); err != nil {
			return err
		}
		s.mu.Lock()
		delete(t.partitions, number)
		delete(t.serials, number)
		s.mu.Unlock()
		s.arrivals.Wake(t.name) // A replica keeps the topic itself when the cluster has deleted it.
		t.touch()
		err := s.clearRemoved()
		return errors.Join(err, s.saveStartOf(t, p))
	})
}

// clearRemoved deletes the files of a removed partition, whose directory has been renamed. It syncs that
// renaming first, or a power cut could bring the partition back with some of its files gone.
func (s *Store) clearRemoved() error {
	if err := s.disk.SyncDir(s.dataDir); err != nil {
		return err
	}
	return vfs.RemoveAll(s.disk, s.path(datadir.RemovedDir))
}

// NoSerial is what Topic.Serial returns for a partition that does not exist.
const NoSerial = -1

// Serial tells a partition from a removed one that had the same number, and may have had another owner. Each
// new partition gets a higher serial number, and those that were there at the mount have 0. Like open
// files, serial numbers last through a reload, but not past the unmount.
func (t *Topic) Serial(number int) int64 {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	if serial, found := t.serials[number]; found {
		return serial
	}
	return NoSerial
}

func serialKey(name string) handover.Key { return handover.Key{Kind: handover.Serial, Name: name} }

// savedSerial returns the serial number that an earlier process of this mount gave to the named partition, or 0.
func (s *Store) savedSerial(name string) int64 {
	serial, _ := handover.Load[int64](s.stash, serialKey(name))
	return serial
}

// newSerial gives the named partition the next serial number. It must come before the partition's directory is
// made, so that after a crash the next process never finds it with an old number. The caller holds changing.
func (s *Store) newSerial(name string) int64 {
	const latest = "" // The highest serial number so far is saved under this name, which no partition has.
	s.lastSerial = max(s.lastSerial, s.savedSerial(latest)) + 1
	s.stash.Apply(handover.Put(serialKey(latest), s.lastSerial), handover.Put(serialKey(name), s.lastSerial))
	return s.lastSerial
}

// partitionTopic implements partition.Topic, without adding those methods to Topic.
type partitionTopic struct{ *Topic }

func (t partitionTopic) OthersThan(p *partition.Partition) []*partition.Partition {
	return slices.DeleteFunc(t.allPartitions(), func(other *partition.Partition) bool { return other == p })
}

func (t partitionTopic) Grew(name string, number int, end int64) {
	t.arrivals.Note(t.name, number, end)
	t.store.arrivals.Note(t.name, number, end)
	if f := t.store.onGrowth.Load(); f != nil {
		(*f)(name)
	}
}

func (t partitionTopic) StartMoved(p *partition.Partition) error {
	return t.store.change(func() error { return t.store.saveStartOf(t.Topic, p) })
}
