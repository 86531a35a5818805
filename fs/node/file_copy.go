package node

import (
	"context"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/ingest"
)

// copyFile is log.replica. It takes the batches of another partition, and stores them under their own offsets.
type copyFile struct {
	dir   *partitionDir
	owner backend.Partition
}

var (
	_ tree.File     = (*copyFile)(nil)
	_ tree.Reopener = (*copyFile)(nil)
	_ tree.Syncer   = (*copyFile)(nil)
)

func (*copyFile) Traits() tree.Traits     { return tree.Traits{Mode: modeWriteOnly} }
func (f *copyFile) Rights() access.Rights { return f.dir.recordsRights().Only(modeWriteOnly) }
func (f *copyFile) Sync() error           { return f.owner.Sync() }

func (f *copyFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.dir.statEmpty()
}

func (f *copyFile) Open(file *tree.OpenFile) (tree.Handle, error) { return f.Reopen(file, nil) }

func (f *copyFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	store, err := f.owner.Copier()
	if err != nil {
		return nil, err
	}
	if err := checkAppendOnly(file.Flags()); err != nil {
		return nil, err
	}
	h := f.dir.newAppendHandle(file, onePartition{f.owner})
	// This writer notes no progress. A copy skips the batches that it has, so a write can safely be made twice.
	h.writer = ingest.NewCopy(store)
	return h, h.restoreIf(saved)
}
