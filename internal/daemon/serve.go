package daemon

import (
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/keeper"
	"topicfs/internal/sys/fault"
)

// ServeInForeground serves until the mount is gone, and tells a service manager when it works.
func ServeInForeground(c *Config, version string, stdout, stderr io.Writer) error {
	h := newHost(&setup{Config: c}, version, stderr)
	h.announce = func() error {
		fmt.Fprintln(stdout, c.banner())
		return tellServiceManager()
	}
	return h.run()
}

func tellServiceManager() error {
	if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
		return fault.New(syscall.EIO, "cannot tell the service manager that topicfs is ready: %w; unset NOTIFY_SOCKET if there is none", err)
	}
	return nil
}

// run makes this process a keeper. It returns when the mount is gone and the store is on disk.
func (h *host) run() error {
	crashed, err := h.preflight(h.logger)
	if err != nil {
		return err
	}
	// A daemon that was killed, or stopped by umount, loses its mount a moment before it lets go of
	// the data directory's lock. So the lock is waited for, unless a live mount is known to hold it.
	if crashed || !isSourceOfMount(h.DataDir) {
		h.LockPatience = 2 * time.Second
	}
	k, err := keeper.New(h.setup, h.Mountpoint)
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	keepOnlyIfMounter(keeperNeeds, h.logger)
	if h.Listen != "" {
		listener, err := h.listenForWorkers(net.ListenConfig{})
		if err != nil {
			return err
		}
		k.HoldListener(listener)
	}
	return k.Run(h)
}

// RunIfPart checks whether a running daemon has started this process as one of its own parts: a
// worker, one of its helpers, or the keeper after a reload. If so, it does that
// part's work, whatever the command line says.
func RunIfPart(version string) (isPart bool, err error) {
	switch {
	case keeper.IsWorker():
		runWorker(version)
	case os.Getenv(keeper.HelperVariable) != "":
		runHelper(os.Getenv(keeper.HelperVariable))
	case keeper.IsReloaded():
		err = resumeKeeper(version)
	default:
		return false, nil
	}
	return true, err
}

func resumeKeeper(version string) error {
	s := new(setup)
	k, err := keeper.Inherit(s)
	if err != nil {
		return err
	}
	h := newHost(s, version, &logFile{limit: s.logLimit(), fd: unix.Stderr, path: s.LogPath, released: true})
	h.logger.Info("reloaded", "pid", os.Getpid(), "version", version)
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // A failure is harmless, as the service was ready before.
	return k.Resume(h)
}
