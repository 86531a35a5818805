package daemon

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/sys/fault"
)

// mountAt returns the topmost mount at a resolved path, or nil.
func mountAt(path string) (*mountinfo.Info, error) {
	return lastMount(func(m *mountinfo.Info) bool { return m.Mountpoint == path })
}

func isSourceOfMount(dataDir string) bool {
	mounted, _ := lastMount(func(m *mountinfo.Info) bool { return m.FSType == device.FilesystemType && m.Source == dataDir })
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

func sameFilesystem(as *mountinfo.Info) func(*mountinfo.Info) bool {
	return func(m *mountinfo.Info) bool {
		return m.Major == as.Major && m.Minor == as.Minor && m.Source == as.Source
	}
}

// isMountedAnywhere reports whether any mount namespace still has the filesystem. It can see only
// the namespaces of the processes that this one may inspect.
func isMountedAnywhere(filesystem *mountinfo.Info) bool {
	seen := map[string]bool{}
	for _, pid := range processes() {
		namespace := procLink(pid, "ns/mnt")
		if namespace == "" || seen[namespace] {
			continue
		}
		seen[namespace] = true
		mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(procFile(pid, "mountinfo")), nil)
		if slices.ContainsFunc(mounts, sameFilesystem(filesystem)) {
			return true
		}
	}
	return false
}

// askMount returns once the filesystem has answered. It uses statfs, which the kernel never answers from a cache.
func askMount(path string) error { return unix.Statfs(path, new(unix.Statfs_t)) }

// isDead reports whether a mount's daemon has gone.
func isDead(mountpoint string) bool { return isDisconnected(askMount(mountpoint)) }

func isDisconnected(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

// CheckMounted returns an error unless a live daemon serves mountpoint.
func CheckMounted(mountpoint string) error {
	mounted, err := mountAt(mountpoint)
	switch {
	case err != nil:
		return err
	case mounted == nil || mounted.FSType != device.FilesystemType:
		return fault.New(syscall.EINVAL, "%s is no topicfs mount point; `findmnt -t %s` lists them", mountpoint, device.FilesystemType)
	case isDead(mountpoint):
		return fault.New(syscall.ENOTCONN, "the daemon of %s has died; mount it again", mountpoint)
	}
	return nil
}
