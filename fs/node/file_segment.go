package node

import (
	"context"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
)

// segmentFile shows the records of one segment. All callers share one node, as inotify needs.
type segmentFile struct {
	parent  *segmentsDir
	records records
	view    *view.View
	base    int64
	inode   uint64
}

var (
	_ tree.File   = (*segmentFile)(nil)
	_ tree.Syncer = (*segmentFile)(nil)
	_ tree.Saver  = (*segmentFile)(nil)
)

func (f *segmentFile) Traits() tree.Traits {
	path := f.parent.dir.path
	return tree.Traits{Mode: modeReadOnly, Inode: f.inode, Records: path, Watch: watch.Interest{Source: path, IsFile: true, Base: f.base}}
}

func (f *segmentFile) Rights() access.Rights { return f.parent.dir.recordsRights().Only(modeReadOnly) }
func (f *segmentFile) Sync() error           { return f.records.owner.Sync() }

func (f *segmentFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	return statView(ctx, f.view)
}

func (f *segmentFile) Open(*tree.OpenFile) (tree.Handle, error) {
	dir := f.parent.dir
	return openView(f.view, dir.newReadCounter(dir.path, f.parent.format))
}

type savedSegmentFile struct {
	View  view.Saved `cbor:"view,omitempty"`
	Base  int64      `cbor:"base,omitempty"`
	Inode uint64     `cbor:"inode,omitempty"`
}

func (f *segmentFile) Save() any { return savedSegmentFile{f.view.Saved(), f.base, f.inode} }

func init() {
	tree.RegisterKind("segment", func(s savedSegmentFile, parent *segmentsDir, _ string) (tree.Node, error) {
		p, v, err := parent.dir.restoreView(parent.dir.number, s.View)
		return &segmentFile{parent, p, v, s.Base, s.Inode}, err
	})
}
