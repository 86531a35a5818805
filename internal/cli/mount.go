package cli

import (
	"errors"
	"os"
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
		Flags: mountFlags(),
		Action: func(c *cli.Context) error {
			if err := daemon.AwaitAnswer(c.Args().First()); err != nil {
				return err
			}
			config, err := readMount(c)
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

// mountFlags are those of reload too. Each has a row in package daemon, which says whether it can change.
func mountFlags() []cli.Flag {
	return slices.Concat([]cli.Flag{
		&cli.StringFlag{Name: "data", Usage: "keep the records in `DIR`", DefaultText: "$XDG_DATA_HOME/topicfs"},
		&cli.BoolFlag{Name: "foreground", Aliases: []string{"f"}, Usage: "stay attached and log to standard error", DisableDefaultText: true},
	}, storeFlags(), []cli.Flag{
		readUncommittedFlag(),
		&cli.BoolFlag{Name: "allow-other", Usage: "let other users in, under the files' modes", DisableDefaultText: true},
		&cli.BoolFlag{Name: "noexec", Usage: "let no file be run as a program", DisableDefaultText: true},
		logFormatFlag(),
	}, listenFlags(), clusterFlags())
}

func readUncommittedFlag() cli.Flag {
	return &cli.BoolFlag{Name: "read-uncommitted", Usage: "show the records of aborted and open transactions", DisableDefaultText: true}
}

func readMount(c *cli.Context) (*daemon.Config, error) {
	argument, err := onlyArgument(c)
	if err != nil {
		return nil, err
	}
	mountpoint, err := directoryToMake(c, "MOUNTPOINT", argument)
	if err != nil {
		return nil, err
	}
	// A background daemon reads the file again. A pipe would be empty by then, and the
	// daemon would connect without TLS or SASL.
	if info, err := os.Stat(c.String("client-config")); err == nil && !info.Mode().IsRegular() && !c.Bool("foreground") {
		return nil, usagef(c, "--client-config needs a regular file, or else --foreground")
	}
	config := &daemon.Config{Mountpoint: mountpoint}
	return config, readMountFlags(c, config, true)
}

// readMountFlags fills in config. Unless the flags given are the whole set, only the daemon can tell whether they go together.
func readMountFlags(c *cli.Context, config *daemon.Config, isWhole bool) (err error) {
	config.Foreground = c.Bool("foreground")
	config.ReadUncommitted = c.Bool("read-uncommitted")
	config.AllowOther = c.Bool("allow-other")
	config.NoExec = c.Bool("noexec")
	if err := readStoreFlags(c, config); err != nil {
		return err
	}
	if err := readListenFlags(c, config); err != nil {
		return err
	}
	if err := readClusterFlags(c, config); err != nil {
		return err
	}
	if err := config.Check(); err != nil && isWhole {
		return usagef(c, "%v", err)
	}
	if c.IsSet("client-config") {
		if err := readClientConfig(c.String("client-config"), config.Cluster); err != nil {
			return err
		}
	}
	if isWhole || c.IsSet("data") {
		config.DataDir, err = readDataDir(c)
	}
	return err
}
