package tree

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/fault"
)

const daemonName = ".daemon"

// daemonFile is how the topicfs commands find and talk to the daemon.
type daemonFile struct {
	snapshotFile
	s *Server
}

func newDaemonFile(s *Server) daemonFile {
	about, _ := json.Marshal(map[string]any{"pid": os.Getpid(), "data": s.store.Dir()}) // cannot fail
	return daemonFile{snapshotFile{string(about) + "\n", s.started, modeReadWrite &^ 0o077}, s}
}

func (*daemonFile) ignoresTruncation() {}

func (f *daemonFile) open(openFlags) (handle, error) {
	return &daemonHandle{commandHandle{snapshotHandle: snapshotHandle(f.content), run: f.run}, make(chan struct{})}, nil
}

// daemonHandle reads as the cause, once a command has failed.
type daemonHandle struct {
	commandHandle
	released chan struct{}
}

func (h *daemonHandle) release() error {
	close(h.released)
	return nil
}

func (h *daemonHandle) read(r readRequest) (fuse.ReadResult, error) {
	if h.err != nil {
		return snapshotHandle(h.err.Error()).read(r)
	}
	return h.snapshotHandle.read(r)
}

func (f *daemonFile) run(ctx context.Context, command, argument string) error {
	switch command {
	case "end-streams":
		f.s.endStreams()
		return f.s.store.Sync()
	case "snapshot": // the path is escaped as in a URL, so that it is one word
		dest, err := url.PathUnescape(argument)
		if err != nil || !filepath.IsAbs(dest) {
			return fault.New(syscall.EINVAL, "%q is no absolute path", argument)
		}
		return f.s.store.Snapshot(ctx, dest)
	case "stop":
		f.s.stop()
		return errors.Join(f.s.endWrites(), f.s.store.Sync())
	}
	return fault.New(syscall.EINVAL, "%.80q is no command of the daemon", command)
}
