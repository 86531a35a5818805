package node

import (
	"context"
	"errors"
	"strings"

	"topicfs/fs/tree"
	"topicfs/internal/syntax/charset"
)

// commandHandle runs each line that is written to it, and returns when that is done. The end of a write
// ends a line too. After one command has failed, it refuses all others.
type commandHandle struct {
	textHandle
	run func(ctx context.Context, command, argument string) error
	err error
}

func (h *commandHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	for line := range strings.Lines(string(charset.Decode(w.Data))) {
		words := strings.Fields(line)
		if h.err != nil || len(words) == 0 {
			continue
		}
		err := tree.WithGrace(ctx, func(ctx context.Context) error { return h.run(ctx, words[0], strings.Join(words[1:], " ")) })
		if errors.Is(err, context.Canceled) {
			return 0, err // An interruption does not fail the file, since every command is safe to repeat.
		}
		h.err = err
	}
	if h.err != nil {
		return 0, h.err
	}
	return len(w.Data), nil
}

func (h *commandHandle) Flush(tree.Close) (bool, error) { return false, h.err }
