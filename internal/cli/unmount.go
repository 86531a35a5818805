package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

func unmountCommand() *cli.Command {
	return &cli.Command{
		Name:      "unmount",
		Aliases:   []string{"umount"},
		Usage:     "sync, unmount and stop the daemon",
		ArgsUsage: "MOUNTPOINT",
		UsageText: "topicfs unmount [--force] MOUNTPOINT",
		Description: `Ends .follow streams, syncs, and returns once the daemon has gone. If other
files are still open, it names their processes and stays mounted.

topicfs unmount ~/topics`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Usage: "sync and detach even if files are open", DisableDefaultText: true},
		},
		Action: whileAnswering(func(c *cli.Context) error {
			mountpoint, err := pathArgument(c)
			if err != nil {
				return err
			}
			return daemon.Unmount(mountpoint, c.Bool("force"))
		}),
	}
}
