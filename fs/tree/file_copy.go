package tree

import (
	"cmp"
	"context"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/data/ingest"
)

// copyFile is log.replica. It fills a copy with batches that keep their offsets. It never changes.
type copyFile struct {
	t *Tree
	p backend.Partition
}

var _ recordFile = (*copyFile)(nil)

func (*copyFile) mode() uint32  { return modeWriteOnly }
func (f *copyFile) sync() error { return f.p.Sync() }

func (f *copyFile) logEnd(int) (int64, error) { return logEndOf(f.p) }

func (f *copyFile) stat(context.Context) (int64, time.Time, error) { return 0, f.t.started, nil }

// open needs no witness: a copy skips the batches that it has, so a write can be made twice.
func (f *copyFile) open(flags Flags) (handle, error) {
	store, err := f.p.Copier()
	return &appendHandle{writer: ingest.NewCopy(store), target: f}, cmp.Or(err, checkWriteOnly(flags))
}
