package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/stall"
)

const controlName = ".daemon"

// Status is the daemon's part of status --json. Scripts rely on its keys.
type Status struct {
	PID       int    `json:"pid"`
	WorkerPID int    `json:"worker_pid"`
	Version   string `json:"version"`
	Restarts  int    `json:"restarts"`
	Listen    string `json:"listen,omitempty"`
}

// StatusOf describes the daemon of a mount. It returns nil if this user may not read the mount's .daemon file.
func StatusOf(mountpoint string) *Status {
	d, err := findDaemon(mountpoint)
	if err != nil {
		return nil
	}
	defer d.close()
	return &Status{d.PID, d.WorkerPID, d.Version, d.Restarts, d.Listen}
}

// process is a running daemon, as another command sees it.
type process struct {
	monitor.About

	mountpoint string
	pidfd      int // is -1 if the process cannot be watched from here
}

// findDaemon asks a mount who serves it. The caller closes the result.
func findDaemon(mountpoint string) (*process, error) {
	p := &process{mountpoint: mountpoint, pidfd: -1}
	text, err := os.ReadFile(filepath.Join(mountpoint, controlName))
	if err == nil {
		err = json.Unmarshal(text, &p.About)
	}
	if err != nil {
		return nil, fault.New(syscall.EIO, "cannot reach the daemon of %s: %w; run this as the user who mounted it, or use umount", mountpoint, err)
	}
	// If the daemon is in another PID namespace, its pid names some other process here,
	// or none. So the pid is trusted only if that process has the FUSE device open.
	if slices.Contains(openFiles(p.PID), device.Path) {
		if pidfd, err := unix.PidfdOpen(p.PID, 0); err == nil {
			p.pidfd = pidfd
		}
	}
	return p, nil
}

func (p *process) close() {
	if p.pidfd >= 0 {
		_ = unix.Close(p.pidfd)
	}
}

// refusal is a command's failure, in the daemon's own words.
type refusal string

func (r refusal) Error() string { return string(r) }

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// tell has the daemon carry out a command. If that fails, the error is a refusal,
// unless the daemon did not live to give one.
func (p *process) tell(command string) error {
	// A command that the worker has passed to a stopped keeper could not even be interrupted.
	if p.pidfd >= 0 && stall.Of(p.PID) == stall.Stopped {
		return refusal(stoppedKeeper(p.PID))
	}
	control, err := os.OpenFile(filepath.Join(p.mountpoint, controlName), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	_, err = fmt.Fprintln(control, command)
	if err == nil {
		return nil
	}
	// After a command has failed, reading the same open file gives the cause.
	cause, readErr := io.ReadAll(io.NewSectionReader(control, 0, 64<<10))
	if readErr != nil {
		return err
	}
	return refusal(cause)
}

// wait reports whether the daemon exited in time. A zombie counts as exited, and so does
// a daemon that cannot be watched.
func (p *process) wait(timeout time.Duration) bool {
	if p.pidfd < 0 {
		return true
	}
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if !errors.Is(err, syscall.EINTR) {
			return ready > 0
		}
	}
}

// terminate asks the daemon to sync and exit, and waits until it has.
func (p *process) terminate() error {
	if err := unix.PidfdSendSignal(p.pidfd, unix.SIGTERM, nil, 0); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fault.New(syscall.EPERM, "cannot stop the daemon: %w; send SIGTERM to process %d", err, p.PID)
	}
	return p.awaitStop()
}

// awaitStop waits for a daemon that has been told to stop. Its last sync may take any time, and its
// keeper replaces a worker that hangs meanwhile. So only a keeper that cannot run is a reason to give up.
func (p *process) awaitStop() error {
	for !p.wait(time.Second) {
		if stall.Of(p.PID) == stall.Stopped {
			return fault.New(syscall.EBUSY, "%s is still in use; %s", p.Data, stoppedKeeper(p.PID))
		}
	}
	return nil
}

func findMountedDaemon(mountpoint string) (*process, error) {
	if err := CheckMounted(mountpoint); err != nil {
		return nil, err
	}
	return findDaemon(mountpoint)
}

// Snapshot has the daemon of mountpoint copy its data directory to dest.
func Snapshot(mountpoint, dest string) error {
	d, err := findMountedDaemon(mountpoint)
	if err != nil {
		return err
	}
	defer d.close()
	for _, dir := range []string{mountpoint, d.Data} {
		if within(dir, dest) {
			return fault.New(syscall.EINVAL, "%s is inside %s; name a DEST outside the mount and its data directory", dest, dir)
		}
	}
	err = d.tell("snapshot " + url.PathEscape(dest))
	if isRefusal(err) {
		return fmt.Errorf("no snapshot was made: %w", err)
	}
	if err != nil {
		return fmt.Errorf("the snapshot in %s is unfinished: %w", dest, err)
	}
	return nil
}

// Reload moves the daemon of mountpoint to the program that is now on disk, and changes its flags.
func Reload(mountpoint string, change Change) error {
	d, err := findMountedDaemon(mountpoint)
	if err != nil {
		return err
	}
	defer d.close()
	command := "reload"
	if len(change.Flags) > 0 {
		// Such a daemon would quote the change in its log, with any password.
		if !d.TakesFlags {
			return errors.New("the running daemon is too old to take flags at a reload, and goes on as it was; unmount and mount once")
		}
		word, err := change.encode()
		if err != nil {
			return err
		}
		command += " " + word
	}
	err = d.tell(command)
	if err != nil && !isRefusal(err) {
		return fmt.Errorf("the daemon ended during the reload: %w; see its log, and mount again", err)
	}
	return err
}
