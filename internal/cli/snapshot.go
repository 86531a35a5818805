package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"syscall"

	"github.com/urfave/cli/v2"

	"topicfs/internal/fault"
)

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name:      "snapshot",
		Usage:     "copy the live data directory, consistently",
		ArgsUsage: "MOUNTPOINT DEST",
		UsageText: "topicfs snapshot MOUNTPOINT DEST",
		Description: `Makes DEST a data directory that can be mounted, with the settings, cursors,
owners and modes, and each partition as it was at some moment of the call.
Writers and the cleaner go on meanwhile. On the data directory's filesystem,
sealed segments are hard links, and take no more space.

DEST must be missing or empty, and outside the mount and its data directory.
The daemon writes it, so run this as the user who mounted.

topicfs snapshot ~/topics ~/backup/monday
topicfs mount --data ~/backup/monday ~/restored`,
		Action: snapshot,
	}
}

func snapshot(c *cli.Context) error {
	if c.NArg() != 2 || c.Args().Get(0) == "" || c.Args().Get(1) == "" {
		return usagef(c, "snapshot needs a MOUNTPOINT and a DEST")
	}
	mountpoint, err := resolve(c.Args().Get(0))
	dest, destErr := resolve(c.Args().Get(1))
	if err := cmp.Or(err, destErr); err != nil {
		return err
	}
	if err := checkMounted(mountpoint); err != nil {
		return err
	}
	d, err := findDaemon(mountpoint)
	if err != nil {
		return err
	}
	defer d.release()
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

func checkMounted(mountpoint string) error {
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
