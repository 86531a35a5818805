package tree

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/internal/fault"
)

const daemonName = ".daemon"

// daemonFile is how the topicfs commands find and talk to the daemon. It never changes.
type daemonFile struct {
	textFile
	t *Tree
}

var _ controlFile = (*daemonFile)(nil)

func newDaemonFile(t *Tree) daemonFile {
	about, _ := json.Marshal(map[string]any{"pid": os.Getpid(), "data": t.store.Dir()}) // cannot fail
	return daemonFile{textFile{string(about) + "\n", t.started, modeReadWrite &^ 0o077}, t}
}

func (*daemonFile) ignoresTruncation() {}

func (f *daemonFile) open(Flags) (handle, error) {
	return &daemonHandle{commandHandle{textHandle: textHandle(f.content), run: f.run}, make(releaseSignal)}, nil
}

// daemonHandle takes the daemon's commands. After one has failed, a read gives the cause.
type daemonHandle struct {
	commandHandle
	releaseSignal
}

func (h *daemonHandle) read(ctx context.Context, r Read) (Reply, error) {
	if h.err != nil {
		return textHandle(ErrorText(h.err)).read(ctx, r)
	}
	return h.textHandle.read(ctx, r)
}

func (f *daemonFile) run(ctx context.Context, command, argument string) error {
	switch command {
	case "end-streams":
		f.t.EndStreams()
		return f.t.store.Sync()
	case "snapshot": // the path is escaped as in a URL, so that it is one word
		dest, err := url.PathUnescape(argument)
		if err != nil || !filepath.IsAbs(dest) {
			return fault.New(syscall.EINVAL, "%q is no absolute path", argument)
		}
		return f.t.store.Snapshot(ctx, dest)
	case "stop":
		f.t.Stop()
		return errors.Join(f.t.endWrites(), f.t.store.Sync())
	}
	return fault.New(syscall.EINVAL, "%.80q is no command of the daemon", command)
}
