package tree

import (
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/fault"
)

// unreadableLog is the log of a partition that the cluster does not let this account read. It may still take
// appends. It never changes.
type unreadableLog struct {
	t      *Tree
	p      backend.Partition
	format *format.Format
}

var _ recordFile = (*unreadableLog)(nil)

func isDenied(err error) bool { return errors.Is(err, syscall.EACCES) }

func (*unreadableLog) mode() uint32                { return modeReadWrite }
func (f *unreadableLog) sync() error               { return f.p.Sync() }
func (f *unreadableLog) logEnd(int) (int64, error) { return logEndOf(f.p) }

func (f *unreadableLog) stat(context.Context) (int64, time.Time, error) { return 0, f.t.started, nil }

func (f *unreadableLog) open(flags Flags) (handle, error) {
	if flags.reads() {
		return nil, fault.New(syscall.EACCES, "the cluster does not let this account read the topic")
	}
	h := &appendHandle{target: f}
	h.writer = ingest.New(h.progress.sink(0, f.p), f.format)
	return h, checkWriteOnly(flags)
}
