package engine

import (
	"context"
	"maps"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// Topic is a named set of partitions that share their settings.
type Topic struct {
	store    *Store                            // never changes
	name     string                            // never changes
	settings atomic.Pointer[settings.Settings] // those in force; set by apply, under store.mu

	arrivals merge.Arrivals

	// Guarded by store.mu, and changed only under store.changing, but for replace in a read-only store.
	file       datadir.TopicFile
	partitions map[int]*partition.Partition
	serials    map[int]int64 // see Serial
	// staged, guarded by store.changing, has the saved settings if they are not those in force.
	staged map[string]string
}

func newTopic(s *Store, name string, file datadir.TopicFile) *Topic {
	t := &Topic{store: s, name: name, partitions: map[int]*partition.Partition{}, serials: map[int]int64{}}
	// Staged settings take effect at the next Open only if the files that staged them are gone.
	if inForce, found := handover.Load[map[string]string](s.stash, t.inForceKey()); found {
		t.staged, file.Settings = file.Settings, inForce
	}
	t.apply(file)
	return t
}

func (t *Topic) inForceKey() handover.Key { return handover.Key{Kind: handover.InForce, Name: t.name} }

func (t *Topic) apply(file datadir.TopicFile) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	t.file = file
	set := settings.Resolve(t.store.defaults, file.Settings)
	if q := t.store.quota; q != nil {
		set.FitSegments(q.SegmentBytes())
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

// IsGone reports whether the topic has been removed, or its store closed.
func (t *Topic) IsGone() bool {
	current, _ := t.store.Topic(t.name)
	return current != t || t.store.shared.IsClosed()
}

// Changed returns a channel that the next append to any partition closes.
func (t *Topic) Changed() <-chan struct{} { return t.arrivals.Changed() }

// OpenTable returns the last record of each key in some of the topic's partitions, as a file.
func (t *Topic) OpenTable(ctx context.Context, formatName string, partitions []*partition.Partition) (*keys.Table, view.CompositeReader, error) {
	return t.store.keys.OpenTable(ctx, formatName, partitions, t.Modified())
}

// RestoreTable returns the table that an earlier process had open under a name, or nil if it had none.
func (t *Topic) RestoreTable(name string) (*keys.Table, error) {
	return t.store.keys.RestoreTable(name, t.Partition)
}

// Arrivals implements merge.Topic.
func (t *Topic) Arrivals() *merge.Arrivals { return &t.arrivals }

// SetResources implements merge.Topic.
func (t *Topic) SetResources() *segmentset.Resources { return t.store.shared.ForSets }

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
			return fault.Of(segmentset.ErrRemoved, "topic %s was removed", t.name)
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
			p.SettingsChanged()
		}
		return nil
	})
}

// Stage saves changes that take effect only when the store is next opened. The
// next Configure or Stage replaces them.
func (t *Topic) Stage(changes map[string]string) error {
	return t.change(func() error {
		t.store.stash.Apply(handover.Put(t.inForceKey(), t.file.Settings))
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

// CheckTopicName returns an error unless a topic may have that name.
func CheckTopicName(name string) error {
	if !datadir.IsTopicName(name) {
		return fault.New(syscall.EINVAL, "%q is no topic name; use 1 to 249 of a-z A-Z 0-9 . _ - and do not start with a dot", name)
	}
	return nil
}
