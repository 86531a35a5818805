package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// ctlFile takes commands for one partition, or for all of a topic's.
type ctlFile struct {
	topicRef
	// only is nil in the topic's own ctl.
	only *partitionDir
}

var (
	_ tree.File     = (*ctlFile)(nil)
	_ tree.Reopener = (*ctlFile)(nil)
	_ tree.Writer   = (*ctlHandle)(nil)
	_ tree.Saver    = (*ctlHandle)(nil)
)

func (*ctlFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeWriteOnly, IgnoresTruncation: true}
}

// Rights follows the topic's config, because whoever may set retention may delete records anyway.
func (f *ctlFile) Rights() access.Rights {
	return f.Policy.File(f.configPath()).Only(modeWriteOnly)
}

func (f *ctlFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.statEmpty()
}

type ctlHandle struct {
	commandHandle
	node *ctlFile
}

func (f *ctlFile) Open(*tree.OpenFile) (tree.Handle, error) { return f.newHandle(), nil }

func (f *ctlFile) newHandle() *ctlHandle {
	h := &ctlHandle{node: f}
	h.run = h.runCommand
	return h
}

type savedCtlHandle struct {
	Err         *tree.SavedError `cbor:"err,omitempty"`
	AllowsRmdir bool             `cbor:"allows_rmdir,omitempty"`
}

func (h *ctlHandle) Save() any {
	_, allowsRmdir := h.node.rmdirPermits.Load(h)
	return savedCtlHandle{tree.SaveError(h.err), allowsRmdir}
}

func (f *ctlFile) Reopen(_ *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedCtlHandle](saved)
	h := f.newHandle()
	h.err = s.Err.Restore()
	if s.AllowsRmdir {
		f.rmdirPermits.Store(h, f)
	}
	return h, err
}

func (h *ctlHandle) Release() error {
	h.node.rmdirPermits.Delete(h)
	return nil
}

// wholeTopic stands for all of a topic's partitions where the number of one is expected.
const wholeTopic = -1

// mayDrop reports whether an open ctl lets rmdir remove a partition, or the whole topic, together with its records.
// That takes one step, so a busy writer cannot keep it from working, and an rmdir that is refused has deleted nothing.
func (r topicRef) mayDrop(number int) bool {
	for _, permit := range r.rmdirPermits.Range {
		f := permit.(*ctlFile)
		coversNumber := f.only == nil || f.only.number == number && !f.only.IsRemoved()
		if f.topic == r.topic && coversNumber {
			return true
		}
	}
	return false
}

func (h *ctlHandle) runCommand(ctx context.Context, command, argument string) error {
	f := h.node
	switch {
	case command == "roll" && argument == "":
		return f.each(ctx, func(_ int, p backend.Partition) error { return p.Roll() })
	case command == "clean" && argument == "":
		return f.each(ctx, func(_ int, p backend.Partition) error { return p.Clean(ctx) })
	case command == "abort-transactions" && argument == "":
		return f.each(ctx, func(_ int, p backend.Partition) error { return p.AbortTransactions() })
	case command == "delete-before" && argument != "":
		return f.deleteBefore(ctx, argument)
	case command == "allow-rmdir" && argument == "":
		f.rmdirPermits.Store(h, f)
		return nil
	}
	return fault.New(syscall.EINVAL, "%.80q is no command; use roll, clean, delete-before POINT, abort-transactions or allow-rmdir", strings.TrimSpace(command+" "+argument))
}

// each calls do for the file's partitions.
func (f *ctlFile) each(ctx context.Context, do func(int, backend.Partition) error) error {
	if f.only == nil {
		return f.eachPartition(ctx, f.topic.Partitions(), do)
	}
	owner, err := f.topic.Partition(ctx, f.only.number)
	if err != nil {
		return err
	}
	if f.only.IsRemoved() { // The number may be another partition's by now.
		return tree.ErrGone
	}
	return do(f.only.number, owner)
}

// eachPartition calls do for the partitions with the given numbers, but for any that has been removed. A failure
// in one does not keep it from the others. It returns the first failure, and says how many there were.
func (r topicRef) eachPartition(ctx context.Context, numbers []int, do func(int, backend.Partition) error) error {
	var failures []error
	for _, number := range numbers {
		owner, err := r.topic.Partition(ctx, number)
		if err == nil {
			err = do(number, owner)
		}
		if errors.Is(err, context.Canceled) {
			return err
		}
		if err != nil && r.topic.HasPartition(number) {
			failures = append(failures, fmt.Errorf("%s: %w", r.partitionPath(number), err))
		}
	}
	switch len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	}
	return fmt.Errorf("it failed in %d of %d partitions, first in %w", len(failures), len(numbers), failures[0])
}

// deleteBefore finds the point in every partition first, so that a point which one of them lacks deletes nothing.
func (f *ctlFile) deleteBefore(ctx context.Context, argument string) error {
	point, err := name.ParseDeletion(strings.TrimPrefix(argument, "@"), time.Now())
	if err != nil {
		return err
	}
	if point.Kind == name.Offset && f.only == nil && f.topic.PartitionCount() > 1 {
		return fault.New(syscall.EINVAL, "each partition has offsets of its own; use end, ts=TIME, cursor=NAME or -COUNT, or one partition's ctl")
	}
	offsets := map[backend.Partition]int64{}
	err = f.each(ctx, func(_ int, owner backend.Partition) (err error) {
		offsets[owner], err = firstToKeep(ctx, owner, point)
		return err
	})
	if err != nil {
		return err
	}
	return f.each(ctx, func(_ int, owner backend.Partition) error {
		offset, found := offsets[owner]
		if !found { // The partition was made meanwhile.
			return nil
		}
		return owner.DeleteBefore(offset)
	})
}

func firstToKeep(ctx context.Context, owner backend.Partition, point name.Point) (int64, error) {
	p, err := recordsOf(ctx, owner)
	if err != nil {
		return 0, err
	}
	offset, err := point.Resolve(ctx, p)
	if err == nil && point.Kind == name.Time {
		return p.Set().FirstNotOlder(ctx, point.N)
	}
	return offset, err
}
