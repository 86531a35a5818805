package tree

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

const conditionalPrefix = "log@"

// conditionalFile is log@N, which appends only at offset N. It never changes.
type conditionalFile struct {
	t      *Tree
	p      backend.Partition
	end    int64
	format *format.Format
}

var _ recordFile = (*conditionalFile)(nil)

func (d *partitionDir) lookupConditional(owner backend.Partition, name string, old node) (node, error) {
	digits, suffix, hasSuffix := strings.Cut(strings.TrimPrefix(name, conditionalPrefix), ".")
	end, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || hasSuffix && !slices.Contains([]string{"kv", "jsonl"}, suffix) {
		return nil, fault.New(syscall.ENOENT, "no file %q: a conditional append is log@OFFSET, log@OFFSET.kv or log@OFFSET.jsonl", name)
	}
	return reuse(old, conditionalFile{d.t, owner, int64(end), format.Named(suffix)}), nil
}

func (*conditionalFile) mode() uint32                { return modeWriteOnly }
func (f *conditionalFile) sync() error               { return f.p.Sync() }
func (f *conditionalFile) logEnd(int) (int64, error) { return logEndOf(f.p) }

func (f *conditionalFile) stat(context.Context) (int64, time.Time, error) { return 0, f.t.started, nil }

func (f *conditionalFile) open(flags Flags) (handle, error) {
	h := &appendHandle{wholeWrites: true}
	w := &witness{g: &h.progress}
	sink, ok := f.p.WithObserver(w).(ingest.ConditionalSink)
	if !ok {
		return nil, fault.New(syscall.EPERM, "a cluster cannot append conditionally, since Kafka picks the offsets and takes no expected one")
	}
	target := &conditionalTarget{conditionalFile: f, next: f.end}
	h.target, h.writer = target, ingest.NewConditional(f.format, func(records []record.Record) error {
		if len(records) == 0 {
			return nil
		}
		var err error
		if w.Left() > 0 { // an earlier process stored them, and may have died before its sync
			w.Pass(w.Left())
			_, err = sink.Append()
		} else {
			err = sink.AppendAt(target.next, records...)
		}
		if err == nil {
			target.next += int64(len(records))
		}
		return err
	}, sink.MaxRecordBytes)
	return h, checkWriteOnly(flags)
}

// conditionalTarget is where one open file has left the end. OpenFile.mu guards it.
type conditionalTarget struct {
	*conditionalFile
	next int64
}

func (t *conditionalTarget) carry(c *stash.Codec) { stash.Numbers(c, &t.next) }

// mayBePart is stricter than MayBeCut, and slower. Each buffer of a writev can waste two of the request's pages.
func (w Write) mayBePart() bool {
	return w.MayBeCut || buffersOf(w.thread) > uint64(w.Room/(2*os.Getpagesize()))
}

var errCutWrite = fault.New(syscall.EMSGSIZE, "the kernel cuts a write of about 1 MiB, or of over 100 buffers, so it might not be stored whole; write less at once")
