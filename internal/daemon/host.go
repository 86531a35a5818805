package daemon

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"topicfs/fs/detach"
	"topicfs/fs/device"
	"topicfs/fs/watch"
	"topicfs/internal/daemon/keeper"
	"topicfs/internal/sys/fault"
)

// host is the daemon's part of the keeper's process. Once the mount is ready, only Amend changes it.
type host struct {
	facts
	version  string
	log      io.Writer
	logger   *slog.Logger
	announce func() error // says that the mount works
}

var _ keeper.Host = (*host)(nil)

func newHost(c *Config, version string, log io.Writer) *host {
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not end the mount
	return &host{facts: facts{Config: c}, version: version, log: log, logger: slog.New(logHandlers[c.LogFormat](log))}
}

// ServeInForeground serves until the mount is gone, and tells a service manager when it works.
func ServeInForeground(c *Config, version string, stdout, stderr io.Writer) error {
	h := newHost(c, version, stderr)
	h.announce = func() error {
		fmt.Fprintln(stdout, c.banner())
		if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
			return fault.New(syscall.EIO, "cannot tell the service manager that the mount is ready: %w; unset NOTIFY_SOCKET if there is none", err)
		}
		return nil
	}
	return h.run()
}

// run returns when the mount is gone and the store is on disk.
func (h *host) run() error {
	crashed, err := h.preflight(h.logger)
	if err != nil {
		return err
	}
	// A daemon that was killed, or stopped by umount, loses its mount a moment before it lets go of the lock.
	if crashed || !isSourceOfMount(h.DataDir) {
		h.LockPatience = 2 * time.Second
	}
	k, err := keeper.New(&h.facts, h.Mountpoint)
	if err != nil {
		return err
	}
	if k.Host, k.Log, k.Logger = h, h.log, h.logger; h.Listen != "" {
		listener, err := h.listen()
		if err != nil {
			return err
		}
		k.Hold(listener, h.Listen)
	}
	return k.Run()
}

// RunIfPart does the work of a process that a keeper has started or turned into, whatever its
// command line says. It reports false for any other process.
func RunIfPart(version string) (isPart bool, err error) {
	if keeper.IsWorker() {
		work(version)
	}
	if watch.IsNudgerProcess() {
		keeper.TakeOwnName()
		watch.ServeNudges()
		return true, nil
	}
	if !keeper.IsHeir() {
		return false, nil
	}
	var known facts
	k, err := keeper.Inherit(&known)
	if err != nil {
		return true, err
	}
	h := newHost(known.Config, version, &logFile{limit: known.logLimit(), fd: unix.Stderr, path: known.LogPath, released: true})
	h.facts, k.Host, k.Log, k.Logger = known, h, h.log, h.logger
	h.logger.Info("reloaded", "pid", os.Getpid(), "version", version)
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // the manager knows that already
	return true, k.Resume()
}

func (h *host) Mount() (fd int, err error) {
	if h.DataID, err = identify(h.DataDir); err != nil {
		return 0, err
	}
	options := device.MountOptions{Source: h.DataDir, AllowOther: h.AllowOther, NoExec: h.NoExec}
	if fd, err = device.Mount(h.Mountpoint, options); err != nil {
		return 0, fault.New(syscall.EIO, "cannot mount on %s: %w; check that the directory is yours and that FUSE mounts are allowed here (%s)",
			h.Mountpoint, err, detach.ContainerAdvice)
	}
	if mounted, _ := mountAt(h.Mountpoint); mounted != nil { // preflight could read the table
		h.Major, h.Minor = mounted.Major, mounted.Minor
	}
	return fd, nil
}

func (h *host) Ready() error {
	err := h.announce()
	if err == nil {
		h.logger.Info("mounted", "mountpoint", h.Mountpoint, "data", h.DataDir, "pid", os.Getpid(), "version", h.version)
	}
	return err
}

func (f *facts) Detach() error {
	if mounted, err := mountAt(f.Mountpoint); err != nil || mounted == nil || mounted.Major != f.Major || mounted.Minor != f.Minor {
		return err // whatever is there now is not this mount
	}
	return detach.Unmount(f.Mountpoint, detach.Lazily)
}

// Amend takes the argument that Reload gives the reload command.
func (h *host) Amend(change string) (undo func(), err error) {
	old := h.MaxBytes
	if change == "" {
		return func() {}, nil
	} else if _, err := fmt.Sscanf(change, maxBytesChange, &h.MaxBytes); err != nil {
		return nil, fmt.Errorf("this daemon cannot change %q; reload it first", change)
	}
	undo = func() { h.MaxBytes = old }
	if err := h.CheckMaxBytes(); err != nil {
		undo()
		return nil, err
	}
	return undo, nil
}

// Abort matters only if the kernel is holding up a notice. Otherwise the keeper's exit does the same.
func (h *host) Abort() {
	if abort, err := os.OpenFile(fmt.Sprintf("/sys/fs/fuse/connections/%d/abort", h.Minor), os.O_WRONLY, 0); err == nil {
		defer abort.Close()
		fmt.Fprintln(abort, 1)
	}
}

func identify(path string) (fileID, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return fileID{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return fileID{st.Dev, st.Ino}, nil
}
