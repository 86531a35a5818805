package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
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

DEST must be on this machine, missing or empty, and outside the mount and its
data directory. The daemon writes it, so run this as the user who mounted.

topicfs snapshot ~/topics ~/backup/monday
topicfs mount --data ~/backup/monday ~/restored`,
		Action: whileAnswering(snapshot),
	}
}

func snapshot(c *cli.Context) error {
	if c.NArg() != 2 || c.Args().Get(0) == "" || c.Args().Get(1) == "" {
		return usagef(c, "snapshot needs a MOUNTPOINT and a DEST")
	}
	mountpoint, err := daemon.Resolve(c.Args().Get(0))
	if err != nil {
		return err
	}
	dest, err := directoryToMake(c, "DEST", c.Args().Get(1))
	if err != nil {
		return err
	}
	return daemon.Snapshot(mountpoint, dest)
}
