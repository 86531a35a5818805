package daemon

import (
	"errors"
	"fmt"
	"net/url"
	"syscall"

	"topicfs/internal/fault"
)

// Snapshot has the daemon of mountpoint copy its data directory to dest.
func Snapshot(mountpoint, dest string) error {
	if err := CheckMounted(mountpoint); err != nil {
		return err
	}
	d, err := findDaemon(mountpoint)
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
	if _, refused := errors.AsType[refusal](err); refused {
		return fmt.Errorf("no snapshot was made: %w", err)
	} else if err != nil {
		return fmt.Errorf("the snapshot in %s is unfinished: %w", dest, err)
	}
	return nil
}
