package daemon

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/fs/device"
	"topicfs/internal/sys/fault"
)

// preflight refuses a mount that cannot work before the data directory is
// touched, and leaves an empty mount point. It reports whether it found a dead mount.
func (c *Config) preflight(logger *slog.Logger) (crashed bool, err error) {
	if within(c.Mountpoint, c.DataDir) {
		return false, fault.New(syscall.EINVAL, "the data directory %s is inside the mount point %s, which would hide it; name one elsewhere with --data", c.DataDir, c.Mountpoint)
	}
	if within(c.DataDir, c.Mountpoint) {
		return false, fault.New(syscall.EINVAL, "the mount point %s is inside the data directory %s; mount somewhere else", c.Mountpoint, c.DataDir)
	}
	if err := c.checkDataExists(); err != nil {
		return false, err
	}
	if err := checkFUSE(); err != nil {
		if c.Listen != "" {
			err = fmt.Errorf("%w; or use `topicfs serve`, which serves Kafka's clients without FUSE", err)
		}
		return false, err
	}
	if c.AllowOther {
		if err := checkAllowOther(); err != nil {
			return false, err
		}
	}
	warnOfRequestTimeout(logger, "/proc/sys/fs/fuse")
	if crashed, err = clearDeadMount(c.Mountpoint); err != nil {
		return false, err
	}
	if crashed {
		logger.Warn("cleared a dead mount", "mountpoint", c.Mountpoint)
	}
	return crashed, makeEmptyDir(c.Mountpoint)
}

// checkDataExists refuses a missing data directory, unless it may be made.
func (c *Config) checkDataExists() error {
	if !c.ReadOnly {
		return nil
	}
	if _, err := os.Stat(c.DataDir); err != nil {
		return fault.New(syscall.ENOENT, "--read-only needs a data directory that exists: %w; name one with --data", err)
	}
	return nil
}

func checkFUSE() error {
	file, err := os.OpenFile(device.Path, os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ENODEV):
		return fault.New(syscall.ENODEV, "%s is missing; run `modprobe fuse` as root (%s)", device.Path, device.ContainerAdvice)
	case err != nil:
		return fault.New(syscall.EACCES, "cannot use FUSE: %w; run `chmod 666 %s` as root, which is its usual mode (%s)", err, device.Path, device.ContainerAdvice)
	}
	_ = file.Close()
	if mayMountDirectly() {
		return nil
	}
	_, err = device.FindFusermount()
	return err
}

// warnOfRequestTimeout warns if one of FUSE's sysctls, whose files are in dir, limits how long a
// request may wait. A filesystem cannot opt out of that limit.
func warnOfRequestTimeout(logger *slog.Logger, dir string) {
	for _, name := range []string{"default_request_timeout", "max_request_timeout"} {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		if seconds := strings.TrimSpace(string(text)); seconds != "" && seconds != "0" {
			logger.Warn("the kernel ends a mount if one request waits too long, as a read of an idle .follow does; set this sysctl to 0",
				"sysctl", "fs.fuse."+name, "seconds", seconds)
		}
	}
}

// clearDeadMount unmounts the topicfs mounts at mountpoint whose daemons have died. If any other
// mount is there, it fails with EBUSY.
func clearDeadMount(mountpoint string) (cleared bool, err error) {
	for {
		mounted, err := mountAt(mountpoint)
		switch {
		case err != nil || mounted == nil || mounted.FSType == "autofs": // An automount is waiting for this very mount.
			return cleared, err
		case mounted.FSType != device.FilesystemType:
			return cleared, fault.New(syscall.EBUSY, "the mount point %s is busy: a %s filesystem is mounted there; unmount it, or name a directory inside it", mountpoint, mounted.FSType)
		case !isDead(mountpoint):
			return cleared, fault.New(syscall.EBUSY, "%s is already mounted, from %s; use it as it is, or run `topicfs unmount` on it first", mountpoint, mounted.Source)
		}
		if err := device.Unmount(mountpoint, device.Lazily); err != nil {
			return cleared, err
		}
		cleared = true
	}
}

func makeEmptyDir(mountpoint string) error {
	if err := os.MkdirAll(mountpoint, 0o777); err != nil {
		return fault.New(syscall.EINVAL, "cannot make the mount point: %w; name an empty directory that you can write to", err)
	}
	var names []string
	dir, err := os.Open(mountpoint)
	if err == nil {
		defer dir.Close()
		names, err = dir.Readdirnames(1)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return fault.New(syscall.EINVAL, "cannot read the mount point: %w; name an empty directory that you can write to", err)
	}
	return fault.New(syscall.ENOTEMPTY, "the mount point %s is not empty, and mounting would hide %q; empty it or name another directory", mountpoint, names[0])
}

const fuseConfig = "/etc/fuse.conf"

// checkAllowOther refuses --allow-other if fusermount3 would. Its own refusal is a bare
// exit status, and comes only after the data directory has been opened.
func checkAllowOther() error {
	if mayMountDirectly() || os.Getuid() == 0 {
		return nil
	}
	config, err := os.ReadFile(fuseConfig)
	if os.IsPermission(err) {
		return nil // fusermount3 is setuid, so it may be able to read the file.
	}
	for line := range strings.Lines(string(config)) {
		setting, _, _ := strings.Cut(line, "#")
		if strings.TrimSpace(setting) == "user_allow_other" {
			return nil
		}
	}
	return fault.New(syscall.EPERM, "only root may use --allow-other here; mount as root, or run `echo user_allow_other >> %s` as root", fuseConfig)
}

// makeDataPrivate keeps other users from getting round the mount's modes by reading the segments.
// It leaves a sticky directory, such as /tmp, as it is, since that is shared on purpose.
func (c *Config) makeDataPrivate(logger *slog.Logger) {
	info, err := os.Stat(c.DataDir)
	switch {
	case c.ReadOnly, err == nil && info.Mode()&0o077 == 0:
		return
	case err == nil && info.Mode()&os.ModeSticky != 0:
		err = fault.New(syscall.EPERM, "it is a shared directory")
	case err == nil:
		err = os.Chmod(c.DataDir, 0o700)
	}
	if err != nil {
		logger.Warn("cannot make the data directory private, so other users may read its records; use one of your own", "data", c.DataDir, "cause", err)
	}
}
