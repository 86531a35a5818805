package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/fault"
)

const (
	controlName = ".daemon"
	forever     = -time.Millisecond // poll's "no timeout"
)

// daemon is the process that serves a mount, as another command sees it.
type daemon struct {
	PID  int    `json:"pid"`
	Data string `json:"data"`

	mountpoint string
	pidfd      int // -1 if the process cannot be watched from here
}

func findDaemon(mountpoint string) (*daemon, error) {
	d := &daemon{mountpoint: mountpoint, pidfd: -1}
	text, err := os.ReadFile(filepath.Join(mountpoint, controlName))
	if err == nil {
		err = json.Unmarshal(text, d)
	}
	if err != nil {
		return nil, fault.New(syscall.EIO, "cannot reach the daemon of %s: %w; run this as the user who mounted it, or use umount", mountpoint, err)
	}
	// Across PID namespaces the number names some other process, or none.
	if slices.Contains(openFiles(d.PID), fuseDevice) {
		if pidfd, err := unix.PidfdOpen(d.PID, 0); err == nil {
			d.pidfd = pidfd
		}
	}
	return d, nil
}

func (d *daemon) release() {
	if d.pidfd >= 0 {
		_ = unix.Close(d.pidfd)
	}
}

// refusal is a command's failure, in the daemon's own words.
type refusal string

func (r refusal) Error() string { return string(r) }

// tell has the daemon carry out a command. If that fails, the error is a refusal,
// unless the daemon did not live to give one.
func (d *daemon) tell(command string) error {
	control, err := os.OpenFile(filepath.Join(d.mountpoint, controlName), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	if _, err = fmt.Fprintln(control, command); err != nil {
		if cause, readErr := io.ReadAll(io.NewSectionReader(control, 0, 64<<10)); readErr == nil {
			return refusal(cause)
		}
	}
	return err
}

// wait reports whether the daemon exited in time. A zombie has exited.
func (d *daemon) wait(timeout time.Duration) bool {
	if d.pidfd < 0 {
		return true
	}
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(d.pidfd), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if !errors.Is(err, syscall.EINTR) {
			return ready > 0
		}
	}
}

// terminate asks the daemon to sync and exit, and waits until it has.
func (d *daemon) terminate() error {
	if err := unix.PidfdSendSignal(d.pidfd, unix.SIGTERM, nil, 0); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fault.New(syscall.EPERM, "cannot stop the daemon: %w; send SIGTERM to process %d", err, d.PID)
	}
	d.wait(forever)
	return nil
}
