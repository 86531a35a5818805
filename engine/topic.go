package engine

import (
	"context"
	"maps"
	"sync/atomic"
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

// Topic is a named set of partitions that share their settings. It is safe for concurrent use.
type Topic struct {
	store    *Store
	name     string
	settings atomic.Pointer[settings.Settings] // the topic's own, over the store's defaults; set under store.mu
	arrivals merge.Arrivals
	// isIDUnread means that a disk error hid the saved id at Open. The one that stands in must not overwrite it.
	isIDUnread bool

	// store.mu guards these four. Whoever changes them holds store.changing too, except that a read-only
	// store replaces an outdated partition without it.
	id         datadir.TopicID
	file       datadir.TopicFile
	partitions map[int]*partition.Partition
	serials    map[int]int64 // by partition number; see Serial

	// staged has the settings that Stage has saved but not put into effect, or is nil. store.changing guards it.
	staged map[string]string
	onDisk fileOnDisk
}

func newTopic(s *Store, name string, file datadir.TopicFile) *Topic {
	t := &Topic{store: s, name: name, partitions: map[int]*partition.Partition{}, serials: map[int]int64{}}
	// After a reload, the open file that staged some settings is still open, so they must stay staged.
	if active, found := handover.Load[map[string]string](s.stash, t.activeSettingsKey()); found {
		t.staged = file.Settings
		file.Settings = active
	}
	t.apply(file)
	return t
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

func (t *Topic) fileName() string { return t.name + datadir.TopicSuffix }

// CheckPresent fails if the topic has been removed, or its store closed.
func (t *Topic) CheckPresent() error {
	if t.isRemoved() || t.store.shared.IsClosed() {
		return errTopicRemoved(t.name)
	}
	return nil
}

func errTopicRemoved(name string) error {
	return fault.Of(segmentset.ErrRemoved, "topic %s was removed", name)
}

func (t *Topic) isRemoved() bool {
	current, _ := t.store.Topic(t.name)
	return current != t
}

// Modified returns when the topic's settings or its set of partitions last changed.
func (t *Topic) Modified() time.Time { return t.store.modTime(t.fileName()) }

// touch updates the time that Modified gives. Nothing else needs it, so errors are ignored.
func (t *Topic) touch() { _ = t.store.disk.Chtimes(t.store.path(t.fileName()), t.store.clock.Now()) }

// Changed returns a channel that is closed by the next append to any of the topic's partitions.
func (t *Topic) Changed() <-chan struct{} { return t.arrivals.Changed() }

// MergedTopics implements merge.Scope: a topic is a scope that has only itself.
func (t *Topic) MergedTopics() []merge.Topic { return []merge.Topic{t} }

// MergedTopic implements merge.Scope.
func (t *Topic) MergedTopic(name string) (merge.Topic, bool) { return t, name == t.name }

// Arrivals returns the order of the latest appends to the topic's partitions, which package merge follows.
func (t *Topic) Arrivals() *merge.Arrivals { return &t.arrivals }

// SetResources returns what the store's segment sets share, for package merge. It changes nothing.
func (t *Topic) SetResources() *segmentset.Resources { return t.store.shared.ForSets }

// OpenTable returns the last record of each key in some of the topic's partitions, as a file.
func (t *Topic) OpenTable(ctx context.Context, formatName string, partitions []*partition.Partition) (*keys.Table, view.CompositeReader, error) {
	return t.store.keys.OpenTable(ctx, formatName, partitions, t.Modified())
}

// RestoreTable returns the table that an earlier process had open under a name, or nil if it had none.
func (t *Topic) RestoreTable(name string) (*keys.Table, error) {
	return t.store.keys.RestoreTable(name, t.Partition)
}

// Origin returns the id of the cluster's topic that this one is a replica of, as given to SetOrigin, or "".
func (t *Topic) Origin() string { return t.currentFile().Origin }

// SetOrigin durably saves the id of the cluster's topic that this one is a replica of.
func (t *Topic) SetOrigin(origin string) error {
	return t.change(func() error {
		file := t.file
		file.Origin = origin
		return t.save(file)
	})
}

// Settings returns the values in force. The caller must not change them.
func (t *Topic) Settings() *settings.Settings { return t.settings.Load() }

// Config returns the settings that act on the topic, and any others that are set, under Kafka's names.
func (t *Topic) Config() map[string]string {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.settings.Load().Shown(t.store.defaults, t.file.Settings)
}

// OwnConfig returns the settings that the topic does not take from the defaults.
func (t *Topic) OwnConfig() map[string]string { return maps.Clone(t.currentFile().Settings) }

// Configure changes the named settings, together and durably. An empty value goes back to the default.
func (t *Topic) Configure(changes map[string]string) error {
	return t.change(func() error {
		file, err := t.writeFileWith(changes)
		if err != nil {
			return err
		}
		t.staged = nil
		t.store.stash.Apply(handover.Delete(t.activeSettingsKey()))
		t.apply(file)
		for _, p := range t.loadedPartitions() {
			p.SettingsChanged()
		}
		return nil
	})
}

// Stage durably saves changes to the settings, but they take effect only at the next mount. The next
// Configure or Stage replaces them. It is for a config file that has been written, but is still open.
func (t *Topic) Stage(changes map[string]string) error {
	return t.change(func() error {
		t.store.stash.Apply(handover.Put(t.activeSettingsKey(), t.file.Settings))
		file, err := t.writeFileWith(changes)
		if err == nil {
			t.staged = file.Settings
		}
		return err
	})
}

// activeSettingsKey is where the next process finds the settings that are in effect, while the topic's
// file holds others that Stage has saved.
func (t *Topic) activeSettingsKey() handover.Key {
	return handover.Key{Kind: handover.InForce, Name: t.name}
}

// change runs f with Store.changing held, unless the topic has been removed.
func (t *Topic) change(f func() error) error {
	return t.store.change(func() error {
		if t.isRemoved() {
			return errTopicRemoved(t.name)
		}
		return f()
	})
}

// currentFile shares its Access with the topic, so that may be read only under store.mu.
func (t *Topic) currentFile() datadir.TopicFile {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.file
}

// apply puts a topic file's settings and owners into effect. It writes nothing.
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

// save writes file and puts it into effect, but keeps on the disk any settings that Stage has saved. The
// caller holds store.changing.
func (t *Topic) save(file datadir.TopicFile) error {
	saved := file
	if t.staged != nil {
		saved.Settings = t.staged
	}
	if err := t.writeFile(saved); err != nil {
		return err
	}
	t.apply(file)
	return nil
}

// writeFileWith writes the topic's file with some settings changed, and returns its new content.
func (t *Topic) writeFileWith(changes map[string]string) (file datadir.TopicFile, err error) {
	file = t.file
	file.Settings, err = mergeSettings(file.Settings, changes, settings.Check)
	if err != nil {
		return file, err
	}
	return file, t.writeFile(file)
}

// mergeSettings checks changes, and returns a copy of base with them applied. An empty value removes its key.
func mergeSettings(base, changes map[string]string, check func(key, value string) (string, error)) (map[string]string, error) {
	result := map[string]string{}
	maps.Copy(result, base)
	for key, value := range changes {
		value, err := check(key, value)
		if err != nil {
			return nil, err
		}
		result[key] = value
		if value == "" {
			delete(result, key)
		}
	}
	return result, nil
}
