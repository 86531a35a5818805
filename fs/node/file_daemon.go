package node

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

// Daemon is the processes that serve a mount.
type Daemon interface {
	About() monitor.About
	// Reload moves the mount to the program that is now on disk. If that works, this process ends,
	// and the next one is given the request again. There Reload returns how it went.
	Reload(request uint64, change string) error
}

// daemonFile is .daemon, through which the topicfs commands find the daemon and talk to it.
type daemonFile struct {
	text
	*mount
}

var (
	_ tree.File     = (*daemonFile)(nil)
	_ tree.Saver    = (*daemonFile)(nil)
	_ tree.Reopener = (*daemonFile)(nil)
	_ tree.Reader   = (*daemonHandle)(nil)
	_ tree.Writer   = (*daemonHandle)(nil)
	_ tree.Saver    = (*daemonHandle)(nil)
)

func (m *mount) newDaemonFile() daemonFile {
	about := m.Daemon.About()
	about.Data = m.Store.Dir()
	content, _ := json.Marshal(about) // Strings and integers always encode.
	return daemonFile{newText(string(content)+"\n", m.started), m}
}

func (*daemonFile) Traits() tree.Traits {
	return tree.Traits{Mode: syscall.S_IFREG | 0o600, IgnoresTruncation: true, IsDaemon: true}
}

func (f *daemonFile) Rights() access.Rights { return f.Policy.Own(0o600 &^ f.Policy.Umask) }

type savedDaemonFile struct {
	Text text `cbor:"text,omitempty"`
}

func (f *daemonFile) Save() any { return savedDaemonFile{f.text} }

func init() {
	tree.RegisterKind("daemon", func(s savedDaemonFile, root *rootDir, _ string) (tree.Node, error) {
		return &daemonFile{s.Text, root.mount}, nil
	})
}

// daemonHandle takes the daemon's commands. After one has failed, a read gives the cause.
type daemonHandle struct {
	commandHandle
	mount *mount
	file  *tree.OpenFile
	// request is the write that is under way.
	request uint64
	// snapshotRequest is the last request that found a snapshot's destination empty, and began to fill it.
	snapshotRequest uint64
}

func (f *daemonFile) Open(file *tree.OpenFile) (tree.Handle, error) { return f.newHandle(file), nil }

func (f *daemonFile) newHandle(file *tree.OpenFile) *daemonHandle {
	h := &daemonHandle{mount: f.mount, file: file}
	h.commandHandle = commandHandle{textHandle: textHandle(f.Content), run: h.runCommand}
	return h
}

type savedDaemonHandle struct {
	Err             *tree.SavedError `cbor:"err,omitempty"`
	SnapshotRequest uint64           `cbor:"snapshot_request,omitempty"`
}

func (h *daemonHandle) Save() any { return savedDaemonHandle{tree.SaveError(h.err), h.snapshotRequest} }

func (f *daemonFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	s, err := tree.StateOf[savedDaemonHandle](saved)
	h := f.newHandle(file)
	h.err = s.Err.Restore()
	h.snapshotRequest = s.SnapshotRequest
	return h, err
}

// Closing has the file released only after its close is answered, since a daemon that is stopping may exit then.
func (*daemonHandle) Closing() tree.Closing { return tree.CloseIsSlow }

func (h *daemonHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	h.request = w.Caller.Request
	return h.commandHandle.Write(ctx, w)
}

func (h *daemonHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	if h.err != nil {
		return textHandle(monitor.ErrorText(h.err)).Read(ctx, r)
	}
	return h.textHandle.Read(ctx, r)
}

func (h *daemonHandle) runCommand(ctx context.Context, command, argument string) error {
	t := h.file.Tree()
	switch command {
	case "end-streams":
		t.EndStreams()
		return h.mount.Store.Sync()
	case "snapshot":
		dest, err := url.PathUnescape(argument) // The path is escaped as in a URL, so that it is one word.
		if err != nil || !filepath.IsAbs(dest) {
			return fault.New(syscall.EINVAL, "%q is no absolute path", argument)
		}
		return h.snapshot(ctx, dest)
	case "reload":
		return h.mount.Daemon.Reload(h.request, argument)
	case "stop":
		t.Stop()
		err := t.EndWrites()
		return errors.Join(err, h.mount.Store.Sync())
	}
	return fault.New(syscall.EINVAL, "%.80q is no command of the daemon", command)
}

// snapshot starts afresh if an earlier process died while it served the same request.
func (h *daemonHandle) snapshot(ctx context.Context, dest string) error {
	entries, err := os.ReadDir(dest)
	switch {
	case h.file.Tree().IsRepeat(h.request) && h.snapshotRequest == h.request:
		for _, e := range entries {
			if err := os.RemoveAll(filepath.Join(dest, e.Name())); err != nil {
				return err
			}
		}
	case errors.Is(err, os.ErrNotExist) || err == nil && len(entries) == 0:
		h.snapshotRequest = h.request
		h.file.Save()
	}
	return h.mount.Store.Snapshot(ctx, dest)
}
