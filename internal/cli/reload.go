package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

func reloadCommand() *cli.Command {
	allFlags := &cli.BoolFlag{Name: "all-flags", Usage: "give each flag that is left out its default, as a new mount would", DisableDefaultText: true}
	return &cli.Command{
		Name:      "reload",
		Usage:     "change a mount's flags, or move it to the program that is now on disk",
		ArgsUsage: "MOUNTPOINT",
		UsageText: "topicfs reload [--all-flags] [flags of mount] MOUNTPOINT",
		Description: `Restarts the daemon in place, from the path by which it was started, and returns
once the new program serves. Open files go on after a short pause, and the daemon
keeps its pid. A flag that is left out keeps its value, and one that cannot change
is refused by name. If the reload fails, the old program goes on with the old flags,
and the exit status is 1. Run this as the user who mounted.

topicfs reload ~/topics
topicfs reload ~/topics --max-bytes 20GiB --listen 9092
topicfs reload /srv/topics --all-flags --data /var/lib/topicfs --allow-other`,
		Flags: append([]cli.Flag{allFlags}, mountFlags()...),
		Action: whileAnswering(func(c *cli.Context) error {
			mountpoint, err := pathArgument(c)
			if err != nil {
				return err
			}
			change, err := readChange(c)
			if err != nil {
				return err
			}
			if err := daemon.Reload(mountpoint, change); err != nil {
				return err
			}
			// The port may have been left to the kernel.
			if c.IsSet("listen") {
				printListener(c, mountpoint)
			}
			return nil
		}),
	}
}

func readChange(c *cli.Context) (change daemon.Change, err error) {
	isWhole := c.Bool("all-flags")
	for _, flag := range mountFlags() {
		// A service adds --foreground to the flags that it shares between mount and reload.
		if name := flag.Names()[0]; c.IsSet(name) || isWhole && name != "foreground" {
			change.Flags = append(change.Flags, name)
		}
	}
	err = readMountFlags(c, &change.Values, isWhole)
	return change, err
}

func printListener(c *cli.Context, mountpoint string) {
	if status := daemon.StatusOf(mountpoint); status != nil {
		fmt.Fprintln(c.App.Writer, "listen: ", status.Listen)
	}
}
