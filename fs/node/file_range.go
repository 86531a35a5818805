package node

import (
	"context"
	"sync/atomic"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/data/record"
)

// rangeFile is a partition's @ name, or a key whose value is large: some records as a read-only file.
//
// Only this kind may be read through the page cache, as sendfile and mmap need. There its last page is padded with
// NUL bytes. One user's stat raises the size a moment before the kernel drops that page, and another user's sendfile
// would then deliver the padding. So a node serves one thread, and one open file at a time.
type rangeFile struct {
	dir     recordsDir
	records records
	view    *view.View
	format  string
	thread  uint32

	isOpen atomic.Bool
	// isSpent means that the node has pages in the cache, or was opened twice, so the next look-up must replace it.
	isSpent atomic.Bool
}

var (
	_ tree.File     = (*rangeFile)(nil)
	_ tree.Reopener = (*rangeFile)(nil)
	_ tree.Syncer   = (*rangeFile)(nil)
	_ tree.Saver    = (*rangeFile)(nil)
)

func lookupRange(ctx context.Context, dir recordsDir, p records, formatName string, wanted record.Range, thread uint32, old tree.Node) (tree.Node, error) {
	f := &rangeFile{dir: dir, records: p, format: formatName, thread: thread}
	same, ok := old.(*rangeFile)
	if !ok || same.records != p || !same.view.Shows(ctx, wanted) {
		var err error
		f.view, err = view.New(ctx, p.Partition, formatName, wanted)
		return f, err
	}
	// A thread keeps its own node, because replacing it marks the open file "(deleted)" in /proc, and
	// uutils tail finds its standard input by that name.
	isOwn := same.thread == thread && thread != 0 && !same.isSpent.Load()
	if isOwn || same.cannotGrow() {
		return same, nil
	}
	f.view = same.view
	return f, nil
}

// cannotGrow reports whether the mount is read-only, so that one node is safe for all. An overlay filesystem needs
// that of its lower layers: once a name there has another node, the overlay gives ESTALE for good.
func (f *rangeFile) cannotGrow() bool { return f.dir.ref().Store.ReadOnly() }

func (f *rangeFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadOnly, Transient: true, Records: f.dir.ref().partitionPath(f.records.Number())}
}

func (f *rangeFile) Rights() access.Rights { return f.dir.recordsRights().Only(modeReadOnly) }
func (f *rangeFile) Sync() error           { return f.records.owner.Sync() }

func (f *rangeFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	return statView(ctx, f.view)
}

type savedRangeFile struct {
	Partition int        `cbor:"partition,omitempty"`
	View      view.Saved `cbor:"view,omitempty"`
	Thread    uint32     `cbor:"thread,omitempty"`
	IsSpent   bool       `cbor:"spent,omitempty"`
}

func (f *rangeFile) Save() any {
	return savedRangeFile{f.records.Number(), f.view.Saved(), f.thread, f.isSpent.Load()}
}

func init() {
	tree.RegisterKind("range", func(s savedRangeFile, dir recordsDir, _ string) (tree.Node, error) {
		p, v, err := dir.ref().restoreView(s.Partition, s.View)
		f := &rangeFile{dir: dir, records: p, view: v, format: s.View.Format, thread: s.Thread}
		f.isSpent.Store(s.IsSpent)
		return f, err
	})
}

// Open sends a second open back to get a node of its own. It does that only once, since an open of
// /dev/fd/N would come back to this node every time.
func (f *rangeFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	if f.isOpen.Swap(true) && !f.cannotGrow() {
		if wasSpent := f.isSpent.Swap(true); !wasSpent {
			return nil, tree.ErrLookAgain
		}
	}
	return f.Reopen(file, nil)
}

func (f *rangeFile) Reopen(*tree.OpenFile, tree.Saved) (tree.Handle, error) {
	f.isOpen.Store(true)
	h, err := openView(f.view, f.dir.ref().newReadCounter(f.dir.readsPath(), f.format))
	return rangeHandle{h, f}, err
}

type rangeHandle struct {
	*viewHandle
	node *rangeFile
}

func (h rangeHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if r.Cached {
		h.node.isSpent.Store(true)
	}
	return h.read(ctx, r)
}

func (h rangeHandle) Release() error {
	defer h.node.isOpen.Store(false)
	return h.viewHandle.Release()
}
