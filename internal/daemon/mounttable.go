package daemon

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"topicfs/internal/fault"
)

const filesystemType = "fuse.topicfs"

// mountAt returns the topmost mount at a resolved path, or nil.
func mountAt(path string) (*mountinfo.Info, error) {
	return lastMount(func(m *mountinfo.Info) bool { return m.Mountpoint == path })
}

func isSourceOfMount(dataDir string) bool {
	mounted, _ := lastMount(func(m *mountinfo.Info) bool { return m.FSType == filesystemType && m.Source == dataDir })
	return mounted != nil
}

func lastMount(matches func(*mountinfo.Info) bool) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !matches(m), false })
	if err != nil {
		return nil, fault.New(syscall.EIO, "cannot read the mount table: %w; check that /proc is mounted", err)
	}
	if len(mounts) == 0 {
		return nil, nil
	}
	return mounts[len(mounts)-1], nil
}

// isDead reports whether a mount's daemon has gone. It uses statfs because the kernel
// never answers that from a cache.
func isDead(mountpoint string) bool {
	return isDisconnected(unix.Statfs(mountpoint, new(unix.Statfs_t)))
}

func isDisconnected(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

type detachMode int

const (
	ifIdle detachMode = 0
	lazily detachMode = unix.MNT_DETACH
)

// detach unmounts, through fusermount3 if it must. A mount in use gives EBUSY.
func detach(mountpoint string, mode detachMode) error {
	err := unix.Unmount(mountpoint, int(mode))
	if errors.Is(err, syscall.EPERM) {
		return detachAsUser(mountpoint, mode)
	}
	if err != nil {
		return fault.New(syscall.EIO, "cannot unmount %s: %w", mountpoint, err)
	}
	return nil
}

func detachAsUser(mountpoint string, mode detachMode) error {
	fusermount, err := findFusermount()
	if err != nil {
		return err
	}
	flags := "-u"
	if mode == lazily {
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

// findFusermount looks in the same places as go-fuse, which runs it to mount.
func findFusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fault.New(syscall.ENOENT, "fusermount3 is missing, and only root can mount without it; install the fuse3 package (%s)", containerAdvice)
}

// CheckMounted returns an error unless a live daemon serves mountpoint.
func CheckMounted(mountpoint string) error {
	switch mounted, err := mountAt(mountpoint); {
	case err != nil:
		return err
	case mounted == nil || mounted.FSType != filesystemType:
		return fault.New(syscall.EINVAL, "%s is no topicfs mount point; `findmnt -t %s` lists them", mountpoint, filesystemType)
	case isDead(mountpoint):
		return fault.New(syscall.ENOTCONN, "the daemon of %s has died; mount it again", mountpoint)
	}
	return nil
}
