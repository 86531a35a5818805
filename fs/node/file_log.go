package node

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
)

// logFile is a partition's log or log.FORMAT, which shows all its records and takes new ones. All callers
// share one node, as inotify needs, except for the few that tree.Splitter is for.
type logFile struct {
	logName
	records records
	// current is replaced only when the cleaner has made it stale before any file was opened on it.
	current   atomic.Pointer[view.View]
	isPrivate bool
	// syncingFiles counts the open files that sync each write.
	syncingFiles atomic.Int32
}

var (
	_ tree.File     = (*logFile)(nil)
	_ tree.Reopener = (*logFile)(nil)
	_ tree.Syncer   = (*logFile)(nil)
	_ tree.Splitter = (*logFile)(nil)
	_ tree.Saver    = (*logFile)(nil)
)

// logName is what follows from the name of a partition's log alone.
type logName struct {
	dir *partitionDir
	// formatName is "" for plain log.
	formatName string
}

func (n logName) format() *format.Format { return format.Named(n.formatName) }

func (n logName) Traits() tree.Traits {
	if n.format().ReadOnly {
		return tree.Traits{Mode: modeReadOnly}
	}
	return tree.Traits{Mode: modeReadWrite, SetAccess: n.dir.accessSetter(n.dir.logPath())}
}

// Rights gives every format the rights of plain log, which alone shows any bits beyond reading and writing.
func (n logName) Rights() access.Rights {
	rights := n.dir.recordsRights()
	switch {
	case n.formatName == "":
		return rights
	case n.format().ReadOnly:
		return rights.Only(modeReadOnly)
	}
	return rights.Only(modeReadWrite)
}

func newLogFile(n logName, p records, v *view.View, isPrivate bool) *logFile {
	f := &logFile{logName: n, records: p, isPrivate: isPrivate}
	f.current.Store(v)
	return f
}

func lookupLog(ctx context.Context, n logName, p records, wanted record.Range, old tree.Node) (tree.Node, error) {
	if same, ok := old.(*logFile); ok && same.records == p && same.current.Load().Shows(ctx, wanted) {
		return same, nil
	}
	v, err := view.New(ctx, p.Partition, n.formatName, wanted)
	return newLogFile(n, p, v, false), err
}

// logBlockSize is how much cat reads or writes at a time. Large blocks are faster.
const logBlockSize = 512 << 10

func (f *logFile) Traits() tree.Traits {
	traits := f.logName.Traits()
	traits.IsPrivate = f.isPrivate
	traits.BlockSize = logBlockSize
	traits.Records = f.dir.path
	traits.Watch = watch.Interest{Source: f.dir.path, IsFile: true, IsMainLog: f.formatName == "" && !f.isPrivate}
	if f.isPrivate { // A private node that a syncing writer has is known to nobody else.
		traits.Watch.Skip = func() bool { return f.syncingFiles.Load() > 0 }
	}
	return traits
}

func (f *logFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	return statView(ctx, f.current.Load())
}

func (f *logFile) Sync() error { return f.records.owner.Sync() }

type savedLogFile struct {
	Format    string     `cbor:"format,omitempty"`
	View      view.Saved `cbor:"view,omitempty"`
	IsPrivate bool       `cbor:"private,omitempty"`
}

func (f *logFile) Save() any {
	return savedLogFile{f.formatName, f.current.Load().Saved(), f.isPrivate}
}

func init() {
	tree.RegisterKind("log", func(s savedLogFile, dir *partitionDir, _ string) (tree.Node, error) {
		p, v, err := dir.restoreView(dir.number, s.View)
		return newLogFile(logName{dir, s.Format}, p, v, s.IsPrivate), err
	})
}

// slowSyncBytes is how much must be unsynced for a sync to take so long that it should not hold writers up.
const slowSyncBytes = 1 << 20

func (f *logFile) NeedsPrivateNode(flags tree.Flags) bool {
	if f.dir.Backend.IsRemote() {
		return false
	}
	if !flags.Writes() {
		isSyncCommand := flags.Has(syscall.O_NONBLOCK) // That is how sync(1) opens a file.
		return isSyncCommand && f.records.Meters().UnsyncedBytes >= slowSyncBytes
	}
	// The first writer that syncs keeps the usual node, so that the kernel tells watchers of its writes at once.
	return f.syncingFiles.Load() > 0 && f.syncsEachWrite(flags) && f.canBeNudged()
}

func (f *logFile) syncsEachWrite(flags tree.Flags) bool {
	return flags.Has(syscall.O_DSYNC) || f.records.Settings().FlushMs == 0
}

// canBeNudged reports whether watchers would hear of a write through another node. Only root can touch another user's file.
func (f *logFile) canBeNudged() bool {
	uid := f.dir.Policy.UID
	return uid == 0 || f.Rights().UID == uid
}

func (f *logFile) PrivateNode() tree.Node {
	return newLogFile(f.logName, f.records, f.current.Load(), true)
}

func (f *logFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	if file.Flags().Has(syscall.O_TRUNC) {
		return nil, tree.ErrAppendOnly
	}
	return f.Reopen(file, nil)
}

func (f *logFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	return openForReadAndAppend(file.Flags(), f.openReader, func() (tree.Appender, error) {
		h := f.dir.newLogHandle(file, f.records.owner, f.format())
		if !file.Flags().Has(syscall.O_APPEND) {
			size, _ := f.current.Load().Size(tree.NoWait) // The look-up has just found the size, so this is quick.
			h.position = &writePosition{Next: size}
		}
		if err := h.restoreIf(saved); err != nil {
			return nil, err
		}
		if !f.syncsEachWrite(file.Flags()) {
			return h, nil
		}
		f.syncingFiles.Add(1)
		return syncingHandle{h, f}, nil
	})
}

// openReader opens the view, which the cleaner may have made stale since the look-up. Other files then have the
// kernel look their name up again. It does that only once, which fast retention can outrun, so a log takes a new
// view instead. That is safe, because a stale view has no reader, and a log has no pages in the page cache.
func (f *logFile) openReader() (tree.Reader, error) {
	var r *view.Reader
	err := tree.RetryWhile(overtaken(name.Point{Kind: name.Start}), func() (openErr error) {
		v := f.current.Load()
		r, openErr = v.Open()
		if !errors.Is(openErr, syscall.ESTALE) {
			return openErr
		}
		fresh, err := view.New(context.Background(), f.records.Partition, f.formatName, record.Offsets(f.records.Start(), record.NoEnd))
		if err != nil {
			return err
		}
		f.current.CompareAndSwap(v, fresh)
		return openErr // The next try opens the new view.
	})
	if err != nil {
		return nil, err
	}
	return newViewHandle(r, f.dir.newReadCounter(f.dir.path, f.formatName)), nil
}

// syncingHandle is a writer that counts among its node's syncingFiles.
type syncingHandle struct {
	*appendHandle
	node *logFile
}

func (h syncingHandle) Release() error {
	defer h.node.syncingFiles.Add(-1)
	return h.appendHandle.Release()
}
