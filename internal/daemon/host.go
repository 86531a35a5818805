package daemon

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"topicfs/fs/device"
	"topicfs/internal/daemon/keeper"
	"topicfs/internal/sys/fault"
)

// host is the daemon's part of the keeper's process. Once the mount is ready, only Amend changes it.
type host struct {
	*setup
	version  string
	log      io.Writer
	logger   *slog.Logger
	announce func() error // tells whoever started the daemon that the mount works
}

var _ keeper.Host = (*host)(nil)

func newHost(s *setup, version string, log io.Writer) *host {
	signal.Ignore(syscall.SIGPIPE) // The mount must go on if the log is a pipe whose reader has gone.
	// Go would end a panic, or the watchdog's SIGABRT, with status 2. That means wrong usage, after which systemd starts nothing.
	debug.SetTraceback("crash")
	feedWatchdog()
	return &host{setup: s, version: version, log: log, logger: s.newLogger(log)}
}

func (h *host) Log() (io.Writer, *slog.Logger) { return h.log, h.logger }

func (h *host) Mount() (fd int, err error) {
	if h.DataID, err = identify(h.DataDir); err != nil {
		return 0, err
	}
	fd, err = device.Mount(h.Mountpoint, device.MountOptions{Source: h.DataDir, AllowOther: h.AllowOther, NoExec: h.NoExec})
	if err != nil {
		return 0, fault.New(syscall.EIO, "cannot mount on %s: %w; check that the directory is yours and that FUSE mounts are allowed here (%s)",
			h.Mountpoint, err, device.ContainerAdvice)
	}
	// The error is ignored because preflight has just read the mount table.
	if mounted, _ := mountAt(h.Mountpoint); mounted != nil {
		h.Major, h.Minor = mounted.Major, mounted.Minor
	}
	return fd, nil
}

func (h *host) Ready() error {
	if err := h.announce(); err != nil {
		return err
	}
	h.logger.Info("mounted", "mountpoint", h.Mountpoint, "data", h.DataDir, "pid", os.Getpid(), "version", h.version)
	return nil
}

func (h *host) Detach() error {
	return h.ifStillMounted(func() error { return device.Unmount(h.Mountpoint, device.Lazily) })
}

// ifStillMounted calls unmount, unless the mount has gone and something else is at its mount point now.
func (s *setup) ifStillMounted(unmount func() error) error {
	mounted, err := mountAt(s.Mountpoint)
	if err != nil {
		return err
	}
	if mounted == nil || mounted.Major != s.Major || mounted.Minor != s.Minor {
		return nil
	}
	return unmount()
}

// Abort ends the connection through sysfs. The keeper's exit would end it too, but the keeper cannot
// exit while the kernel holds up a notification that it is writing.
func (h *host) Abort() {
	abort, err := os.OpenFile(fmt.Sprintf("/sys/fs/fuse/connections/%d/abort", h.Minor), os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer abort.Close()
	fmt.Fprintln(abort, 1)
}
