package node

import (
	"context"
	"strings"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// ctlFile takes commands for one partition.
type ctlFile struct {
	dir   *partitionDir
	owner backend.Partition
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
	return f.dir.Policy.File(f.dir.configPath()).Only(modeWriteOnly)
}

func (f *ctlFile) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	return f.dir.statEmpty()
}

type ctlHandle struct{ commandHandle }

func (f *ctlFile) Open(*tree.OpenFile) (tree.Handle, error) {
	return &ctlHandle{commandHandle{run: f.run}}, nil
}

type savedCtlHandle struct {
	Err *tree.SavedError `cbor:"err,omitempty"`
}

func (h *ctlHandle) Save() any { return savedCtlHandle{tree.SaveError(h.err)} }

func (f *ctlFile) Reopen(_ *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedCtlHandle](saved)
	return &ctlHandle{commandHandle{run: f.run, err: s.Err.Restore()}}, err
}

func (f *ctlFile) run(ctx context.Context, command, argument string) error {
	switch {
	case command == "roll" && argument == "":
		return f.owner.Roll()
	case command == "clean" && argument == "":
		return f.owner.Clean(ctx)
	case command == "abort-transactions" && argument == "":
		return f.owner.AbortTransactions()
	case command == "delete-before" && argument != "":
		return f.deleteBefore(ctx, argument)
	}
	return fault.New(syscall.EINVAL, "%.80q is no command; use roll, clean, delete-before POINT or abort-transactions", strings.TrimSpace(command+" "+argument))
}

func (f *ctlFile) deleteBefore(ctx context.Context, argument string) error {
	point, err := name.ParseDeletion(strings.TrimPrefix(argument, "@"), time.Now())
	if err != nil {
		return err
	}
	p, err := recordsOf(ctx, f.owner)
	if err != nil {
		return err
	}
	offset, err := point.Resolve(ctx, p)
	if err == nil && point.Kind == name.Time {
		offset, err = p.Set().FirstNotOlder(ctx, point.N)
	}
	if err != nil {
		return err
	}
	return f.owner.DeleteBefore(offset)
}
