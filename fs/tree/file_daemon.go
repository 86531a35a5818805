package tree

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

const daemonName = ".daemon"

// Daemon is the processes that serve a tree, where they are more than this one.
type Daemon interface {
	About() monitor.About
	// Reload moves the mount to the program that is now on disk. If that works, this process ends,
	// and the next one is given the request again. There Reload returns how it went.
	Reload(request uint64, change string) error
}

// daemonFile is how the topicfs commands find and talk to the daemon. It never changes.
type daemonFile struct {
	textFile
	t *Tree
}

var _ controlFile = (*daemonFile)(nil)

func newDaemonFile(t *Tree) daemonFile {
	about := monitor.About{PID: os.Getpid()}
	if t.daemon != nil {
		about = t.daemon.About()
	}
	about.Data = t.store.Dir()
	text, _ := json.Marshal(about) // cannot fail
	return daemonFile{textFile{string(text) + "\n", t.started, modeReadWrite &^ 0o077}, t}
}

func (*daemonFile) ignoresTruncation() {}

func (f *daemonFile) open(Flags) (handle, error) {
	h := &daemonHandle{commandHandle: commandHandle{textHandle: textHandle(f.content)}, releaseSignal: make(releaseSignal)}
	h.run = h.runCommand
	return h, nil
}

// daemonHandle takes the daemon's commands. After one has failed, a read gives the cause.
// OpenFile.mu guards it.
type daemonHandle struct {
	commandHandle
	releaseSignal
	file    *OpenFile
	request uint64 // of the write under way
	// snapshotting is the last request that found its destination empty, and began to fill it.
	snapshotting uint64
}

func (h *daemonHandle) attach(f *OpenFile) { h.file = f }

func (h *daemonHandle) carry(c *stash.Codec) {
	h.commandHandle.carry(c)
	stash.Numbers(c, &h.snapshotting)
}

func (h *daemonHandle) write(ctx context.Context, w Write) (int, error) {
	h.request = w.request
	return h.commandHandle.write(ctx, w)
}

func (h *daemonHandle) read(ctx context.Context, r Read) (Reply, error) {
	if h.err != nil {
		return textHandle(monitor.ErrorText(h.err)).read(ctx, r)
	}
	return h.textHandle.read(ctx, r)
}

func (h *daemonHandle) runCommand(ctx context.Context, command, argument string) error {
	switch t := h.file.t; command {
	case "end-streams":
		t.EndStreams()
		return t.store.Sync()
	case "snapshot": // the path is escaped as in a URL, so that it is one word
		dest, err := url.PathUnescape(argument)
		if err != nil || !filepath.IsAbs(dest) {
			return fault.New(syscall.EINVAL, "%q is no absolute path", argument)
		}
		return h.snapshot(ctx, dest)
	case "reload":
		if t.daemon == nil {
			return fault.New(syscall.ENOTSUP, "this mount is served by another program, which cannot be reloaded")
		}
		return t.daemon.Reload(h.request, argument)
	case "stop":
		t.Stop()
		return errors.Join(t.endWrites(), t.store.Sync())
	}
	return fault.New(syscall.EINVAL, "%.80q is no command of the daemon", command)
}

// snapshot starts afresh if an earlier process died while it served the same request.
func (h *daemonHandle) snapshot(ctx context.Context, dest string) error {
	entries, err := os.ReadDir(dest)
	switch {
	case h.file.t.unanswered(h.request) && h.snapshotting == h.request:
		for _, e := range entries {
			if err := os.RemoveAll(filepath.Join(dest, e.Name())); err != nil {
				return err
			}
		}
	case errors.Is(err, os.ErrNotExist) || err == nil && len(entries) == 0:
		h.snapshotting = h.request
		h.file.save()
	}
	return h.file.t.store.Snapshot(ctx, dest)
}
