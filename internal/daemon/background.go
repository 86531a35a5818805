package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/keeper"
	"topicfs/internal/sys/fault"
)

// daemonVariable marks a background daemon. The command that starts it, its starter, runs its own
// command line again with this set. Until the mount works, the daemon shares the starter's standard
// error, so it explains its own failures. Its standard output is a pipe to the starter, on which any
// text means success.
const daemonVariable = "_TOPICFS_DAEMON"

// ErrExplained means that a background daemon failed, and has itself printed why.
var ErrExplained = errors.New("the daemon failed")

// InBackground reports whether StartInBackground started this process.
func InBackground() bool { return os.Getenv(daemonVariable) != "" }

// StartInBackground runs the command line args again as a daemon, and returns once its
// mount works. That process must call ServeInBackground.
func StartInBackground(args []string, stdout io.Writer) error {
	// If the daemon inherited the shell's descriptors, it would hold their locks and
	// pipes for as long as it lives.
	keepDescriptorsFromChildren()
	signals := keeper.StopSignals()
	daemon, pipe, err := spawn(args)
	if err != nil {
		return fault.New(syscall.EIO, "cannot start the daemon: %w; try --foreground", err)
	}
	go func() { _ = daemon.Process.Signal(<-signals) }()

	if banner, _ := io.ReadAll(pipe); len(banner) > 0 {
		_, _ = stdout.Write(banner) // The mount works even if this cannot be printed.
		return nil
	}
	err = daemon.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return ErrExplained
	}
	return fault.New(syscall.EIO, "the daemon ended before the mount worked (%v); try --foreground to see its log", daemon.ProcessState)
}

// keepDescriptorsFromChildren spares the standard three. close_range could do this, but only from Linux 5.11 on.
func keepDescriptorsFromChildren() {
	entries, _ := os.ReadDir("/proc/self/fd") // Without /proc the daemon does not start, and says so.
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
}

func spawn(args []string) (*exec.Cmd, io.Reader, error) {
	self, err := keeper.Program()
	if err != nil {
		return nil, nil, err
	}
	daemon := exec.Command(self, args[1:]...)
	daemon.Env = append(os.Environ(), daemonVariable+"=1")
	daemon.Stderr = os.Stderr
	pipe, err := daemon.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	return daemon, pipe, daemon.Start()
}

// ServeInBackground serves until the mount is gone. Once the mount works, it tells the
// process that started it, and logs to a file from then on.
func ServeInBackground(c *Config, version string) error {
	// The starter's directory may be on a filesystem that someone wants to unmount.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	// If this is set, it belongs to whichever service happened to run the command.
	if err := os.Unsetenv("NOTIFY_SOCKET"); err != nil {
		return err
	}
	log := &logFile{limit: c.logLimit(), fd: unix.Stderr}
	defer log.release()
	h := newHost(&setup{Config: c}, version, log)
	h.announce = func() error { return h.leaveStarter(log) }
	return h.run()
}

// leaveStarter tells the starter that the mount works, and lets go of its session and its streams.
func (h *host) leaveStarter(log *logFile) error {
	// This cannot be done sooner, since an automount lets only its own process group reach the mount point.
	if _, err := unix.Setsid(); err != nil {
		return err
	}
	where, err := h.logPath()
	if err == nil {
		err = log.open(where)
	}
	if err == nil {
		h.LogPath = where
	} else {
		// The daemon goes on without a log. The disk may be full, and the user needs the mount to make room.
		where = fmt.Sprintf("none (%v)", err)
		if err := redirect(unix.Stderr, os.DevNull); err != nil {
			return err
		}
	}
	log.release()
	fmt.Fprintf(os.Stdout, "%s\nlog:     %s\n", h.banner(), where)
	return redirect(unix.Stdout, os.DevNull)
}
