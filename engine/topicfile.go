package engine

import (
	"errors"
	"os"

	"topicfs/internal/data/datadir"
)

// A topic's file has the owners and modes of all its partitions. Once it is large, a change of those is added to
// its end, and the file is written whole again when it has doubled, at any other change, and when the store is
// opened or closed.

// smallFile is the size up to which a file is written whole at each change, as that costs no more than adding to it.
const smallFile = 8 << 10

// fileOnDisk is what a topic knows of its file. store.changing guards it.
type fileOnDisk struct {
	// whole is the file's size when it was written whole, and size is its size now. Both are 0 if
	// nothing may be added to it.
	whole, size int64
	hasChanges  bool
}

func (t *Topic) writeFile(file datadir.TopicFile) error {
	t.onDisk.whole, t.onDisk.size = 0, 0 // If the write fails, the file may have either content.
	content := file.Envelope()
	if err := t.store.replaceFile(t.fileName(), content); err != nil {
		return err
	}
	t.onDisk = fileOnDisk{whole: int64(len(content)), size: int64(len(content))}
	return nil
}

// saveAccess durably makes a change of owners and modes. The caller holds store.changing.
func (t *Topic) saveAccess(change datadir.AccessChange) error {
	mayAdd := t.onDisk.whole > smallFile && t.onDisk.size < 2*t.onDisk.whole && !t.store.isReplica
	if mayAdd && t.addToFile(datadir.Envelope(change, 0)) == nil {
		t.store.mu.Lock()
		defer t.store.mu.Unlock()
		t.file.Access.Apply(change)
		return nil
	}
	file := t.file // Writing it whole works on a full disk too, and undoes an addition that failed.
	file.Access = file.Access.With(change)
	return t.save(file)
}

func (t *Topic) addToFile(envelope []byte) error {
	if err := t.store.transactions.RaiseVersion(); err != nil {
		return err
	}
	f, err := t.store.disk.OpenFile(t.store.path(t.fileName()), os.O_WRONLY)
	if err != nil {
		return err
	}
	t.onDisk.hasChanges = true
	_, err = f.WriteAt(envelope, t.onDisk.size)
	if err == nil {
		err = f.Sync()
	}
	t.onDisk.size += int64(len(envelope))
	return errors.Join(err, f.Close())
}

// tidyTopicFiles writes the files whole that have had changes added, so that every release can read them.
// The caller holds changing, or is Open.
func (s *Store) tidyTopicFiles() (err error) {
	for _, t := range s.Topics() {
		if t.onDisk.hasChanges && !s.readOnly {
			err = errors.Join(err, t.save(t.file))
		}
	}
	return err
}
