package device

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// UnmountMode says what to do about a mount that is in use.
type UnmountMode int

const (
	// IfIdle fails with EBUSY if the mount is in use.
	IfIdle UnmountMode = 0
	// Lazily takes the mount out of sight at once, and lets those who use it finish.
	Lazily UnmountMode = unix.MNT_DETACH
	// Aborting first has the kernel end the connection. It can be combined with Lazily.
	Aborting UnmountMode = unix.MNT_FORCE
)

// Unmount unmounts, through fusermount3 if this process lacks the privilege.
func Unmount(mountpoint string, mode UnmountMode) error {
	err := unix.Unmount(mountpoint, int(mode))
	if errors.Is(err, syscall.EPERM) {
		return unmountAsUser(mountpoint, mode)
	}
	if err != nil {
		return fault.New(syscall.EIO, "cannot unmount %s: %w", mountpoint, err)
	}
	return nil
}

func unmountAsUser(mountpoint string, mode UnmountMode) error {
	fusermount, err := FindFusermount()
	if err != nil {
		return err
	}
	flags := "-u"
	if mode&Lazily != 0 {
		flags = "-uz"
	}
	output, err := runDespiteSignals(fusermount, flags, mountpoint)
	if err == nil {
		return nil
	}
	output = bytes.TrimSpace(output)
	errno := syscall.EPERM
	if bytes.HasSuffix(output, []byte("busy")) {
		errno = syscall.EBUSY
	}
	return fault.New(errno, "cannot unmount %s: %s (%w)", mountpoint, output, err)
}

// runDespiteSignals runs a program again if a signal ends it. When systemd stops a login, it signals the
// processes that appear meanwhile too, and so the very one that is to unmount.
func runDespiteSignals(program string, args ...string) (output []byte, err error) {
	const attempts = 5
	for range attempts {
		command := exec.Command(program, args...)
		command.Env = append(os.Environ(), "LC_ALL=C")
		output, err = command.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Exited() {
			break
		}
	}
	return output, err
}

// FindFusermount returns the path of fusermount3. It looks in PATH, and then where distributions put it.
func FindFusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fault.New(syscall.ENOENT, "fusermount3 is missing, and only root can mount without it; install the fuse3 package (%s)", ContainerAdvice)
}
