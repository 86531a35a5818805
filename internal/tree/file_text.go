package tree

import (
	"context"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// snapshotFile is a small file as it was when its name was looked up. Other
// content gets another node, so fstat and read always agree.
type snapshotFile struct {
	content  string
	modified time.Time
	bits     uint32
}

var _ file = (*snapshotFile)(nil)

func (f *snapshotFile) mode() uint32 { return f.bits }

func (f *snapshotFile) stat(context.Context) (int64, time.Time, error) {
	return int64(len(f.content)), f.modified, nil
}

func (f *snapshotFile) open(openFlags) (handle, error) { return snapshotHandle(f.content), nil }

type snapshotHandle string

func (snapshotHandle) release() error { return nil }

func (h snapshotHandle) read(r readRequest) (fuse.ReadResult, error) {
	if r.cached {
		return nil, errUncached
	}
	return bytesResult(r.dst[:copy(r.dst, h[min(r.position, int64(len(h))):])]), nil
}
