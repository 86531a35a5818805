package crash

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/sys/vfs"
)

const (
	backupDir = "/home/backup"
	day       = 24 * time.Hour
	month     = 30 * day
)

// backup is a snapshot that was begun, with the ledger of that moment.
type backup struct {
	ledger *ledger
	done   bool
}

func (w *world) snapshot() {
	if w.store != nil {
		before := w.clone()
		w.backup = &backup{ledger: before}
		done := w.ok(w.store.Snapshot(context.Background(), backupDir))
		w.backup = &backup{before, done}
	}
}

// checkBackup requires that a snapshot which was finished, or passes for a store, lacks nothing.
func (w *world) checkBackup() {
	if w.backup == nil {
		return
	}
	if _, err := w.disk.Stat(backupDir + "/topicfs.version"); errors.Is(err, fs.ErrNotExist) {
		if w.backup.done {
			w.breaks("the snapshot is gone")
		}
		return
	}
	restored := w.killed(0)
	restored.ledger, restored.dir = w.backup.ledger.clone(), backupDir
	restored.clock.Suspend(month)
	restored.restored = yetToBeMounted
	restored.recover()
	if restored.close(); restored.verdict() != nil {
		w.breaks("in the snapshot: %w", restored.verdict())
	}
}

// restoration says whether the store is a snapshot that is older than its records may get.
type restoration int

const (
	notRestored restoration = iota
	yetToBeMounted
	mounted
)

// restoredAMonthLater replaces the data directory by a snapshot of it.
func (w *world) restoredAMonthLater() *world {
	w.open()
	w.snapshot()
	w.close()
	w.ok(vfs.RemoveAll(w.disk, dataDir))
	w.ok(w.disk.Rename(backupDir, dataDir))
	w.backup, w.restored = nil, yetToBeMounted
	w.log(events).unchecked = true
	w.clock.Suspend(month)
	later := w.cut(w.random.Uint64(), 1)
	later.errs = w.errs
	return later
}

func (w *world) mountSnapshot() {
	w.open()
	w.with(events, func(*partition.Partition, *log) error {
		w.restored = mounted
		return nil
	})
}

// checkArrival requires that a snapshot's records last a week from its first mount: no less, and no more.
func (w *world) checkArrival() {
	if w.restored == notRestored {
		return
	}
	if taken, _ := w.retentionAfter(6 * day); taken > 0 {
		w.breaks("retention takes %d offsets within a week of a snapshot's first mount", taken)
	}
	if w.restored == yetToBeMounted {
		return
	}
	if _, left := w.retentionAfter(8 * day); left > 0 {
		w.breaks("retention leaves %d offsets, over a week after a snapshot's first mount", left)
	}
}

// retentionAfter counts the offsets of events/0 that retention would take and leave at a later mount.
func (w *world) retentionAfter(wait time.Duration) (taken, left int64) {
	later := w.killed(0)
	later.clock.Suspend(wait)
	later.open()
	later.withTopic("events", func(t *engine.Topic) error {
		p, err := t.Partition(context.Background(), 0)
		if err != nil {
			return err
		}
		c := cleaner.Start(later.store, cleaner.Options{Clock: later.clock})
		defer c.Close()
		start := p.Start()
		err = c.Retain(p)
		taken, left = p.Start()-start, p.End()-p.Start()
		return err
	})
	later.close()
	w.ok(later.verdict())
	return taken, left
}
