package node

import (
	"context"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/fault"
)

const conditionalPrefix = "log@"

// conditionalFile is log@OFFSET, which appends only if the log ends at that offset.
type conditionalFile struct {
	dir    *partitionDir
	owner  backend.Partition
	offset int64
	format *format.Format
}

var (
	_ tree.File     = (*conditionalFile)(nil)
	_ tree.Reopener = (*conditionalFile)(nil)
	_ tree.Syncer   = (*conditionalFile)(nil)
)

func (d *partitionDir) lookupConditional(owner backend.Partition, name string, old tree.Node) (tree.Node, error) {
	digits, suffix, hasSuffix := strings.Cut(strings.TrimPrefix(name, conditionalPrefix), ".")
	offset, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || hasSuffix && suffix != "kv" && suffix != "jsonl" {
		return nil, fault.New(syscall.ENOENT, "no file %q: a conditional append is log@OFFSET, log@OFFSET.kv or log@OFFSET.jsonl", name)
	}
	return reuse(old, conditionalFile{d, owner, int64(offset), format.Named(suffix)}), nil
}

func (*conditionalFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeWriteOnly, Transient: true}
}
func (f *conditionalFile) Rights() access.Rights { return f.dir.recordsRights().Only(modeWriteOnly) }
func (f *conditionalFile) Sync() error           { return f.owner.Sync() }

func (f *conditionalFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.dir.statEmpty()
}

func (f *conditionalFile) Open(file *tree.OpenFile) (tree.Handle, error) { return f.Reopen(file, nil) }

func (f *conditionalFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	h := f.dir.newAppendHandle(file, onePartition{f.owner})
	writer, err := ingest.NewConditional(f.format, f.offset, h.progress, f.owner.WithObserver)
	if err != nil {
		return nil, err
	}
	if err := checkAppendOnly(file.Flags()); err != nil {
		return nil, err
	}
	h.writer = writer
	h.checkWrite = checkWhole
	return h, h.restoreIf(saved)
}

// checkWhole refuses a request that may hold only a part of its caller's write, since that must be stored whole or not at all.
func checkWhole(w tree.Write) error {
	// The kernel cuts a write when the request has no more pages, and each buffer of a writev can waste two.
	spareBuffers := uint64(w.Room / (2 * os.Getpagesize()))
	if w.MayBeCut || buffersOf(w.Caller.Thread) > spareBuffers {
		return fault.New(syscall.EMSGSIZE, "the kernel cuts a write of about 1 MiB, or of over 100 buffers, so it might not be stored whole; write less at once")
	}
	return nil
}
