// Package detach unmounts a FUSE filesystem, with or without privileges.
package detach

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// ContainerAdvice is for each error that a container's defaults can cause.
const ContainerAdvice = "a container needs --device /dev/fuse --cap-add SYS_ADMIN"

// Mode says what to do about a mount that is in use.
type Mode int

// IfIdle fails with EBUSY then, and Lazily lets its users finish out of sight. Aborting can go
// with either, and first has the kernel end the connection.
const (
	IfIdle   Mode = 0
	Lazily   Mode = unix.MNT_DETACH
	Aborting Mode = unix.MNT_FORCE
)

// Unmount goes through fusermount3 if it must.
func Unmount(mountpoint string, mode Mode) error {
	err := unix.Unmount(mountpoint, int(mode))
	if errors.Is(err, syscall.EPERM) {
		return unmountAsUser(mountpoint, mode)
	}
	if err != nil {
		return fault.New(syscall.EIO, "cannot unmount %s: %w", mountpoint, err)
	}
	return nil
}

func unmountAsUser(mountpoint string, mode Mode) error {
	fusermount, err := FindFusermount()
	if err != nil {
		return err
	}
	flags := "-u"
	if mode&Lazily != 0 {
		flags = "-uz"
	}
	command := exec.Command(fusermount, flags, mountpoint)
	command.Env = append(os.Environ(), "LC_ALL=C")
	output, err := command.CombinedOutput()
	if err == nil {
		return nil
	}
	errno := syscall.EPERM
	if output = bytes.TrimSpace(output); bytes.HasSuffix(output, []byte("busy")) {
		errno = syscall.EBUSY
	}
	return fault.New(errno, "cannot unmount %s: %s (%w)", mountpoint, output, err)
}

// FindFusermount looks in PATH, and then where distributions put it.
func FindFusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fault.New(syscall.ENOENT, "fusermount3 is missing, and only root can mount without it; install the fuse3 package (%s)", ContainerAdvice)
}
