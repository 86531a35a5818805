package cli

import (
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

// mountCommand is given the whole command line, which it runs again to start the daemon in the background.
func mountCommand(args []string) *cli.Command {
	return &cli.Command{
		Name:      "mount",
		Usage:     "show a data directory's topics as files",
		ArgsUsage: "MOUNTPOINT",
		UsageText: "topicfs mount [flags] MOUNTPOINT",
		Description: `Makes both directories if they are missing, clears a dead mount left by a
crash, and returns once the mount works.

topicfs mount ~/topics
topicfs mount /mnt/topics --data /var/lib/topicfs --set segment.bytes=64MiB
topicfs mount /mnt/kafka --data /var/lib/kafka/data --read-only
topicfs mount ~/topics --listen 9092`,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "data", Usage: "keep the records in `DIR`", DefaultText: "$XDG_DATA_HOME/topicfs"},
			&cli.BoolFlag{Name: "foreground", Aliases: []string{"f"}, Usage: "stay attached and log to standard error", DisableDefaultText: true},
		}, storeFlags(), []cli.Flag{
			readUncommittedFlag(),
			&cli.BoolFlag{Name: "allow-other", Usage: "let other users in, under the files' modes", DisableDefaultText: true},
			&cli.BoolFlag{Name: "noexec", Usage: "let no file be run as a program", DisableDefaultText: true},
			logFormatFlag(),
		}, listenFlags(), clusterFlags()),
		Action: func(c *cli.Context) error {
			config, err := readMountFlags(c)
			switch {
			case err != nil:
				return err
			case c.Bool("foreground"):
				return daemon.ServeInForeground(config, buildVersion(), c.App.Writer, c.App.ErrWriter)
			case daemon.InBackground():
				return daemon.ServeInBackground(config, buildVersion())
			}
			err = daemon.StartInBackground(args, c.App.Writer)
			if errors.Is(err, daemon.ErrExplained) {
				return exitStatus(1)
			}
			return err
		},
	}
}

func readUncommittedFlag() cli.Flag {
	return &cli.BoolFlag{Name: "read-uncommitted", Usage: "show the records of aborted and open transactions", DisableDefaultText: true}
}

func readMountFlags(c *cli.Context) (*daemon.Config, error) {
	argument, err := onlyArgument(c)
	if err != nil {
		return nil, err
	}
	mountpoint, err := directoryToMake(c, "MOUNTPOINT", argument)
	if err != nil {
		return nil, err
	}
	config := &daemon.Config{
		Mountpoint: mountpoint, ReadUncommitted: c.Bool("read-uncommitted"), AllowOther: c.Bool("allow-other"), NoExec: c.Bool("noexec"),
	}
	if err := readStoreFlags(c, config); err != nil {
		return nil, err
	}
	if err := readListenFlags(c, config); err != nil {
		return nil, err
	}
	if err := readClusterFlags(c, config); err != nil {
		return nil, err
	}
	if err := config.CheckMaxBytes(); err != nil {
		return nil, usagef(c, "%v", err)
	}
	config.DataDir, err = readDataDir(c)
	return config, err
}
