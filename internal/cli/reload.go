package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:      "reload",
		Usage:     "move a mount to the program that is now on disk",
		ArgsUsage: "MOUNTPOINT",
		UsageText: "topicfs reload [--max-bytes SIZE] MOUNTPOINT",
		Description: `Upgrades the daemon in place, from the path by which it was started, and returns
once the new program serves. Open files go on after a short pause, and the daemon
keeps its pid and its other flags. If the new program cannot serve, the old one goes
on, and the exit status is 1. Run this as the user who mounted.

topicfs reload ~/topics
topicfs reload ~/topics --max-bytes 20GiB`,
		Flags: []cli.Flag{maxBytesFlag()},
		Action: func(c *cli.Context) error {
			mountpoint, err := pathArgument(c)
			if err != nil {
				return err
			}
			maxBytes, err := readMaxBytes(c)
			if err != nil {
				return err
			}
			return daemon.Reload(mountpoint, maxBytes)
		},
	}
}
