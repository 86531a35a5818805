package tree

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/syntax/charset"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// ctlFile takes commands for one partition. It never changes.
type ctlFile struct {
	t *Tree
	p backend.Partition
}

var _ controlFile = (*ctlFile)(nil)

func (*ctlFile) mode() uint32       { return modeWriteOnly }
func (*ctlFile) ignoresTruncation() {}

func (f *ctlFile) stat(context.Context) (int64, time.Time, error) { return 0, f.t.started, nil }

func (f *ctlFile) open(Flags) (handle, error) { return &commandHandle{run: f.run}, nil }

func (f *ctlFile) run(ctx context.Context, command, argument string) error {
	switch {
	case command == "roll" && argument == "":
		return f.p.Roll()
	case command == "clean" && argument == "":
		return f.p.Clean(ctx)
	case command == "abort-transactions" && argument == "":
		return f.p.AbortTransactions()
	case command == "delete-before" && argument != "":
		point, err := name.ParseDeletion(strings.TrimPrefix(argument, "@"), time.Now())
		if err != nil {
			return err
		}
		records, err := recordsOf(ctx, f.p)
		if err != nil {
			return err
		}
		offset, err := point.Resolve(ctx, records)
		if err == nil && point.Kind == name.Time {
			offset, err = records.FirstNotOlder(ctx, point.N)
		}
		if err != nil {
			return err
		}
		return f.p.DeleteBefore(offset)
	}
	return fault.New(syscall.EINVAL, "%.80q is no command; use roll, clean, delete-before POINT or abort-transactions", strings.TrimSpace(command+" "+argument))
}

// commandHandle runs each line written to it, and returns when that is done.
// The end of a write ends a line too. OpenFile.mu guards it.
type commandHandle struct {
	textHandle
	run func(ctx context.Context, command, argument string) error
	err error
}

func (h *commandHandle) write(ctx context.Context, w Write) (int, error) {
	for line := range strings.Lines(string(charset.Decode(w.Data))) {
		if words := strings.Fields(line); h.err == nil && len(words) > 0 {
			err := withGrace(ctx, func(ctx context.Context) error { return h.run(ctx, words[0], strings.Join(words[1:], " ")) })
			if errors.Is(err, context.Canceled) {
				return 0, err // the file does not fail, since every command is safe to repeat
			}
			h.err = err
		}
	}
	if h.err != nil {
		return 0, h.err
	}
	return len(w.Data), nil
}

func (h *commandHandle) flush() (bool, error) { return false, h.err }

func (h *commandHandle) carry(c *stash.Codec) { carryError(c, &h.err) }
