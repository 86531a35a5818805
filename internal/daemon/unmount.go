package daemon

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"topicfs/fs/device"
	"topicfs/internal/sys/fault"
)

// followerPatience is how long readers get to close their ended streams.
const followerPatience = 2 * time.Second

// Unmount syncs and unmounts, and returns once the daemon has exited. Without force
// it refuses a mount that is in use. It changes the working directory to /.
func Unmount(mountpoint string, force bool) error {
	// This process must not be what keeps the mount busy.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	mounted, err := mountAt(mountpoint)
	switch {
	case err != nil:
		return err
	case mounted == nil:
		return fault.New(syscall.EINVAL, "%s is not mounted; `findmnt -t %s` lists the mount points", mountpoint, device.FilesystemType)
	case mounted.FSType != device.FilesystemType:
		return fault.New(syscall.EINVAL, "%s is a %s mount, not topicfs; use umount", mountpoint, mounted.FSType)
	case isDead(mountpoint):
		return device.Unmount(mountpoint, device.Lazily)
	}
	daemon, err := findDaemon(mountpoint)
	if err != nil {
		return err
	}
	defer daemon.close()
	if force {
		return unmountByForce(daemon)
	}
	if err := unmountIfIdle(daemon); err != nil {
		return err
	}
	return awaitExit(daemon, mounted)
}

func retryWhileBusy(patience time.Duration, try func() error) error {
	deadline := time.Now().Add(patience)
	for {
		err := try()
		if !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func unmountIfIdle(daemon *process) error {
	// Other users are looked for first, so that no stream is ended for an unmount that would fail anyway.
	blockers := slices.DeleteFunc(usersOf(daemon.mountpoint), func(u user) bool { return u.follows })
	if len(blockers) > 0 {
		return busyError(daemon.mountpoint, blockers)
	}
	if err := daemon.tell("end-streams"); err != nil {
		return fault.New(syscall.EIO, "cannot sync %s: %w; see its .errors, or use --force", daemon.mountpoint, err)
	}
	err := retryWhileBusy(followerPatience, func() error { return device.Unmount(daemon.mountpoint, device.IfIdle) })
	if errors.Is(err, syscall.EBUSY) {
		return busyError(daemon.mountpoint, usersOf(daemon.mountpoint))
	}
	return err
}

func unmountByForce(daemon *process) error {
	syncErr := daemon.tell("end-streams")
	stopErr := daemon.tell("stop")
	// The daemon stops even if it refuses the command. A refusal means that some lines could not be stored.
	lost := isRefusal(stopErr)
	// Being disconnected is no failure, since the daemon may exit before it has answered.
	if stopErr != nil && !lost && !isDisconnected(stopErr) {
		return fault.New(syscall.EIO, "cannot stop the daemon: %w; send SIGTERM to process %d", stopErr, daemon.PID)
	}
	if err := daemon.awaitStop(); err != nil {
		return err
	}
	if _, err := clearDeadMount(daemon.mountpoint); err != nil && !errors.Is(err, syscall.EBUSY) {
		return err
	}
	if syncErr != nil {
		return fault.New(syscall.EIO, "%s is unmounted, but could not be synced first: %w; see %s in %s", daemon.mountpoint, syncErr, logName, daemon.Data)
	}
	if lost {
		return fault.New(syscall.EIO, "%s is unmounted, but %w; see %s in %s", daemon.mountpoint, stopErr, logName, daemon.Data)
	}
	return nil
}

// awaitExit waits for the daemon to exit after an unmount. The kernel tells the daemon only once its
// filesystem is mounted nowhere. If a bind mount remains in this namespace, that is an error. If only
// another namespace still has the mount, the daemon is told to stop.
func awaitExit(daemon *process, detached *mountinfo.Info) error {
	if daemon.wait(time.Second) {
		return nil
	}
	other, err := lastMount(sameFilesystem(detached))
	if err != nil {
		return err
	}
	if other != nil {
		return fault.New(syscall.EBUSY, "%s is unmounted, but its daemon still serves %s; unmount that too", daemon.mountpoint, other.Mountpoint)
	}
	return daemon.terminate()
}

// UnmountAndWait unmounts as umount(8) would, and then waits for the daemon to let go of the data
// directory, whose filesystem may be the next to be unmounted. It does not wait for a daemon that
// still has a mount or open files to serve.
func UnmountAndWait(mountpoint string, mode device.UnmountMode) error {
	const patience = time.Minute
	mounted, err := mountAt(mountpoint)
	if err != nil {
		return err
	}
	// Whoever unmounts lazily or by force may have a daemon that is stuck, so it is asked nothing then.
	if mounted == nil || mode != device.IfIdle {
		return device.Unmount(mountpoint, mode)
	}
	daemon, err := findDaemon(mountpoint)
	if err != nil { // The daemon is dead, or is another user's.
		return device.Unmount(mountpoint, mode)
	}
	defer daemon.close()
	if err := device.Unmount(mountpoint, mode); err != nil {
		return err
	}
	// Most daemons exit at once, which saves searching the other namespaces.
	if daemon.wait(50 * time.Millisecond) {
		return nil
	}
	if isMountedAnywhere(mounted) {
		return nil
	}
	if !daemon.wait(patience) {
		return fault.New(syscall.EBUSY, "%s is unmounted, but process %d has not yet let go of %s", mountpoint, daemon.PID, daemon.Data)
	}
	return nil
}

func busyError(mountpoint string, users []user) error {
	var list strings.Builder
	for _, u := range users {
		fmt.Fprintf(&list, "\n  pid %d (%s): %q", u.pid, fault.Printable(u.name), u.path)
	}
	if len(users) == 0 {
		list.WriteString("\n  another user's process, or a mount inside it")
	}
	return fault.New(syscall.EBUSY, "%s stays mounted, as it is in use by:%s\nclose these files and leave these directories, or use --force", mountpoint, list.String())
}
