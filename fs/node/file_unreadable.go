package node

import (
	"context"
	"syscall"
	"time"

	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

// unreadableLog is the log of a partition that the cluster does not let this account read. It may still take appends.
type unreadableLog struct {
	logName
	owner backend.Partition
}

var (
	_ tree.File     = (*unreadableLog)(nil)
	_ tree.Reopener = (*unreadableLog)(nil)
	_ tree.Syncer   = (*unreadableLog)(nil)
	_ tree.Saver    = (*unreadableLog)(nil)
)

func (f *unreadableLog) Sync() error { return f.owner.Sync() }

func (f *unreadableLog) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.dir.statEmpty()
}

type savedUnreadableLog struct {
	Format string `cbor:"format,omitempty"`
}

func (f *unreadableLog) Save() any { return savedUnreadableLog{f.formatName} }

func init() {
	tree.RegisterKind("unreadable-log", func(s savedUnreadableLog, dir *partitionDir, _ string) (tree.Node, error) {
		p, err := dir.storedRecords(dir.number)
		return &unreadableLog{logName{dir, s.Format}, p.owner}, err
	})
}

func (f *unreadableLog) Open(file *tree.OpenFile) (tree.Handle, error) { return f.Reopen(file, nil) }

func (f *unreadableLog) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	if file.Flags().Reads() {
		return nil, fault.New(syscall.EACCES, "the cluster does not let this account read the topic")
	}
	if err := checkAppendOnly(file.Flags()); err != nil {
		return nil, err
	}
	h := f.dir.newLogHandle(file, f.owner, f.format())
	return h, h.restoreIf(saved)
}
