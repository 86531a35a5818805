package tree

import (
	"context"
	"time"
)

// textFile is a small file as it was when its name was looked up. When its
// content changes, the name gets another node, so fstat and read always agree.
type textFile struct {
	content  string
	modified time.Time
	bits     uint32
}

var _ file = (*textFile)(nil)

func (f *textFile) mode() uint32 { return f.bits }

func (f *textFile) stat(context.Context) (int64, time.Time, error) {
	return int64(len(f.content)), f.modified, nil
}

func (f *textFile) open(Flags) (handle, error) { return textHandle(f.content), nil }

type textHandle string

func (textHandle) release() error { return nil }

func (h textHandle) read(_ context.Context, r Read) (Reply, error) {
	if r.Cached {
		return Reply{}, errUncached
	}
	return bytesReply(r.Dst[:copy(r.Dst, h[min(r.Position, int64(len(h))):])]), nil
}
