package node

import (
	"context"
	"strings"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// withinFile is log+NAME, in a topic or a partition, which appends within the transaction of that name.
type withinFile struct {
	*mount
	log         withinLog
	transaction string
	format      *format.Format
}

// withinLog is the log that a withinFile stands beside.
type withinLog interface {
	recordsRights() access.Rights
	// open returns a writer whose records are part of t, and what to call before each write.
	open(t *transaction, f *format.Format) (_ *ingest.Writer, prepare func() error, _ error)
}

var (
	_ tree.File     = (*withinFile)(nil)
	_ tree.Reopener = (*withinFile)(nil)
	_ tree.Failer   = (*withinHandle)(nil)
)

func (d *partitionDir) lookupWithin(owner backend.Partition, entry string, old tree.Node) (tree.Node, error) {
	return d.lookupWithinLog(withinPartition{d, owner}, entry, old)
}

func (d *topicDir) lookupWithin(entry string, old tree.Node) (tree.Node, error) {
	l := d.layout()
	return d.lookupWithinLog(withinTopic{d.topicRef, routes{Granted: l.rights, Newest: l.newest}}, entry, old)
}

func (m *mount) lookupWithinLog(log withinLog, entry string, old tree.Node) (tree.Node, error) {
	transaction, suffix, hasSuffix := strings.Cut(strings.TrimPrefix(entry, name.WithinPrefix), ".")
	if name.CheckTransaction(transaction) != nil || hasSuffix && suffix != "kv" && suffix != "jsonl" {
		return nil, fault.New(syscall.ENOENT, "no file %q: an append within a transaction is log+NAME, log+NAME.kv or log+NAME.jsonl", entry)
	}
	return reuse(old, withinFile{m, log, transaction, format.Named(suffix)}), nil
}

func (*withinFile) Traits() tree.Traits     { return tree.Traits{Mode: modeWriteOnly, Transient: true} }
func (f *withinFile) Rights() access.Rights { return f.log.recordsRights().Only(modeWriteOnly) }

func (f *withinFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.statEmpty()
}

func (f *withinFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	if err := checkAppendOnly(file.Flags()); err != nil {
		return nil, err
	}
	t, err := f.findTransaction(file, f.transaction)
	if err != nil {
		return nil, err
	}
	writer, prepare, err := f.log.open(t, f.format)
	if err != nil {
		return nil, err
	}
	return &withinHandle{t, writer, prepare}, t.switchTo(writer)
}

func (*withinFile) Reopen(*tree.OpenFile, tree.Saved) (tree.Handle, error) { return nil, errNotOpen }

type withinPartition struct {
	*partitionDir
	owner backend.Partition
}

func (p withinPartition) open(t *transaction, f *format.Format) (*ingest.Writer, func() error, error) {
	sink := t.owner.Sink(p.owner)
	nothing := func() error { return nil }
	if f == format.Text {
		return ingest.NewHeldLines(func() (ingest.Sink, error) { return sink, nil }), nothing, nil
	}
	return ingest.New(sink, f), nothing, nil
}

type withinTopic struct {
	topicRef
	// routes is from the look-up, which came before the kernel checked the opener's rights.
	routes routes
}

func (w withinTopic) recordsRights() access.Rights { return w.layout().rights }

// open sends all the plain lines that come from one partition to one partition, so that they stay in order.
func (w withinTopic) open(t *transaction, f *format.Format) (*ingest.Writer, func() error, error) {
	r := newRouting(w.topicRef, f, w.routes, func(_ int, p backend.Partition) ingest.Sink { return t.owner.Sink(p) })
	if err := r.choosePartitions(func() uint32 { return uint32(t.source) }); err != nil {
		return nil, nil, err
	}
	if r.isPlain {
		return ingest.NewHeldLines(r.plainSink), r.ensurePartition, nil
	}
	return r.newRouter(ingest.NewProgress(handover.Nowhere{}, handover.Key{}), f), r.ensurePartition, nil
}

// withinHandle leaves its unfinished line to the transaction, which ends it at the commit or the next file's open.
type withinHandle struct {
	transaction *transaction
	writer      *ingest.Writer
	prepare     func() error
}

func (h *withinHandle) Write(_ context.Context, w tree.Write) (int, error) {
	err := h.transaction.use(h.writer, func() error {
		if !w.Flags.Has(syscall.O_APPEND) {
			return tree.ErrAppendOnly
		}
		if err := h.prepare(); err != nil {
			return err
		}
		_, err := h.writer.Write(w.Data, w.MayBeCut)
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(w.Data), nil
}

func (h *withinHandle) Refuse(_ tree.Write, cause error) error {
	return h.transaction.use(h.writer, func() error { return cause })
}

func (h *withinHandle) Fail(cause error) { _ = h.Refuse(tree.Write{}, cause) }
func (h *withinHandle) Err() error       { return h.transaction.failure() }

func (h *withinHandle) Flush(c tree.Close) (bool, error) {
	if !c.ByLastWriter {
		return false, nil
	}
	return false, h.transaction.checkLastLine(h.writer)
}

func (*withinHandle) Closing() tree.Closing { return tree.CloseIsQuick }
func (*withinHandle) Release() error        { return nil }
