package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// This file has what a store remembers only for Kafka's clients: the topics' ids, and whether the
// partitions' leader epochs must rise.

// servedFile is the content of datadir.ServedFile, which exists once a store has been opened for Kafka's clients.
// It is called the mark below.
type servedFile struct {
	// Open means that they may have read records that are not synced. A clean Close clears it.
	Open bool `json:"open"`
}

// epochsRaisedKey is set once this mount has saved every partition's epoch. The end of a worker loses no record, so
// the next one need not raise the epochs again.
var epochsRaisedKey = handover.Key{Kind: handover.EpochsRaised}

// loadClients finds out what clients may have seen. It must come before any partition loads.
func (s *Store) loadClients() error {
	var file servedFile
	err := datadir.ReadEnvelope(s.disk, s.path(datadir.ServedFile), &file)
	if err != nil && !datadir.IsLost(err) {
		return err
	}
	clients := &s.shared.Clients
	clients.Past = !errors.Is(err, fs.ErrNotExist)
	s.isMarkedOpen = file.Open || clients.Past && err != nil
	clients.MayHaveSeenLost = s.isMarkedOpen && s.stash.Get(epochsRaisedKey) == nil || s.shared.ForSegments.FromBroker
	return nil
}

// admitClients must come after the partitions have loaded, and before any client is served.
func (s *Store) admitClients() error {
	if s.shared.Clients.Present { // A mark that was found open is written too, since its writer may have died before the sync.
		s.isMarkedOpen = true
		if err := s.saveMark(servedFile{Open: true}); err != nil {
			return fmt.Errorf("cannot note that the directory has Kafka clients: %w", err)
		}
	}
	if s.areEpochsSaved() {
		s.stash.Apply(handover.Put(epochsRaisedKey, true))
	}
	return nil
}

// dismissClients notes that every record is synced. It leaves the mark if an epoch may have yet to rise.
func (s *Store) dismissClients() error {
	if !s.isMarkedOpen || !s.areEpochsSaved() {
		return nil
	}
	return s.saveMark(servedFile{})
}

// saveMark overwrites the file if there is one, so that a store on a full disk can still be served. A write that
// is torn does no harm, since a garbled mark counts as open.
func (s *Store) saveMark(mark servedFile) error {
	const size = 64 // Both marks are padded to this, so that each covers the other.
	content := datadir.Envelope(mark, size)
	if !s.shared.Clients.Past && mark.Open {
		return s.replaceFile(datadir.ServedFile, content)
	}
	return s.shared.Reserve.Spend(func() error {
		f, err := s.disk.OpenFile(s.path(datadir.ServedFile), os.O_WRONLY|os.O_CREATE)
		if err != nil {
			return err
		}
		if _, err = f.WriteAt(content, 0); err == nil {
			err = f.Sync()
		}
		return errors.Join(err, f.Close())
	})
}

func (s *Store) areEpochsSaved() bool {
	for _, t := range s.Topics() {
		for _, p := range t.allPartitions() {
			if !p.IsLoaded() || !p.HasSavedEpoch() {
				return false
			}
		}
	}
	return true
}

// ID returns the id by which Kafka's clients know the topic. A topic that has no partitions does not exist for
// them, and gets a new id with its first. The id is saved only in a store that has had clients.
func (t *Topic) ID() datadir.TopicID {
	t.store.mu.RLock()
	defer t.store.mu.RUnlock()
	return t.id
}

// TopicByID returns the topic that has an id.
func (s *Store) TopicByID(id datadir.TopicID) (*Topic, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.topicsByID[id]; t != nil && len(t.partitions) > 0 {
		return t, nil
	}
	return nil, fault.Of(ErrNoTopicID, "no topic has the id %s", id)
}

func (t *Topic) setID(id datadir.TopicID) {
	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.topicsByID, t.id)
	t.id = id
	s.topicsByID[id] = t
}

// findTopicIDs gives each topic the id that its partitions have saved. One that has none gets the id of its
// name, which stays the same even if it cannot be saved.
func (s *Store) findTopicIDs() {
	if !s.shared.Clients.Any() {
		return // Nobody will ask for an id, and looking would try to open a file in every partition.
	}
	for _, t := range s.Topics() {
		id, found, err := t.savedID()
		t.isIDUnread = !found && err != nil
		if !found {
			id = datadir.TopicIDOfName(t.name)
		}
		if s.topicsByID[id] != nil { // A directory that was renamed has taken that id along.
			id = datadir.NewTopicID()
		}
		t.setID(id)
	}
}

// savedID passes over an id that another topic has, which comes of copying a partition's directory to a new name.
func (t *Topic) savedID() (_ datadir.TopicID, found bool, failure error) {
	for _, number := range t.Partitions() {
		id, found, err := datadir.ReadTopicID(t.store.disk, t.find(number).Dir().PathOf(datadir.MetadataFile))
		if found && t.store.topicsByID[id] == nil {
			return id, true, nil
		}
		failure = cmp.Or(failure, err)
	}
	return datadir.TopicID{}, false, failure
}

// IDToSave implements partition.Topic.
func (t partitionTopic) IDToSave() (_ datadir.TopicID, isWanted bool) {
	return t.ID(), t.store.shared.Clients.Any() && !t.isIDUnread
}

// FirstEpoch returns the leader epoch with which a new partition begins.
func (t *Topic) FirstEpoch() int32 { return t.currentFile().FirstEpoch }

// outliveEpochOf makes sure that a partition which takes the place of p has a later leader epoch, since its
// offsets start again at 0. The caller holds Store.changing.
func (t *Topic) outliveEpochOf(p *partition.Partition) error {
	file := t.file
	file.FirstEpoch = max(p.LeaderEpoch()+1, p.LeaderEpoch()) // The sum can overflow.
	if !t.store.shared.Clients.Any() || file.FirstEpoch <= t.file.FirstEpoch {
		return nil
	}
	return t.save(file)
}
