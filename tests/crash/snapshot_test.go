package crash

import (
	"context"
	"errors"
	"io/fs"
)

const backupDir = "/home/backup"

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
	restored.recover()
	if restored.close(); restored.verdict() != nil {
		w.breaks("in the snapshot: %w", restored.verdict())
	}
}
