package cli

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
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
			&cli.StringSliceFlag{Name: "set", Usage: "save `KEY=VALUE` as a default for all topics; KEY= clears it"},
			&cli.StringFlag{Name: "check-interval", Usage: "run retention and compaction every `D`", Value: "5m"},
			maxBytesFlag(),
			&cli.BoolFlag{Name: "read-only", Usage: "show the directory, which may be a broker's, and never write to it", DisableDefaultText: true},
			&cli.BoolFlag{Name: "adopt", Usage: "take over a directory that Kafka wrote", DisableDefaultText: true},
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

func maxBytesFlag() cli.Flag {
	return &cli.StringFlag{Name: "max-bytes", Usage: "keep the data directory within `SIZE`, by deleting old records; 0 is no limit"}
}

// readMaxBytes returns nil if the flag is absent.
func readMaxBytes(c *cli.Context) (*int64, error) {
	if !c.IsSet("max-bytes") {
		return nil, nil
	}
	size, ok := parseSize(c.String("max-bytes"))
	if !ok {
		return nil, usagef(c, "--max-bytes %q is no size; use one such as 20GiB", c.String("max-bytes"))
	}
	return &size, nil
}

func readDuration(c *cli.Context, flag string) (time.Duration, error) {
	const longest = math.MaxInt64 / int64(time.Millisecond)
	ms, ok := settings.ParseMillis(c.String(flag))
	if !ok || ms < 1 || ms > longest {
		return 0, usagef(c, "--%s %q is no length of time above 0 and up to 292 years; use one such as 30s, 5m or 1d12h", flag, c.String(flag))
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// parseSize parses a size with a unit, or a bare number of bytes.
func parseSize(text string) (int64, bool) {
	if size, ok := settings.ParseBytes(text); ok {
		return size, true
	}
	return settings.ParseBytes(text + "b")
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
		Mountpoint: mountpoint, ReadOnly: c.Bool("read-only"), Adopt: c.Bool("adopt"), ReadUncommitted: c.Bool("read-uncommitted"),
		AllowOther: c.Bool("allow-other"), NoExec: c.Bool("noexec"), LogFormat: c.String("log-format"),
	}
	for _, writing := range []string{"adopt", "set"} {
		if config.ReadOnly && c.IsSet(writing) {
			return nil, usagef(c, "--%s writes to the data directory, so it cannot go with --read-only", writing)
		}
	}
	defaults := settings.Assignments{}
	for _, assignment := range c.StringSlice("set") {
		if err := defaults.Add(assignment); err != nil {
			return nil, usagef(c, "--set %q: %v", assignment, err)
		}
	}
	config.Defaults = defaults.Changes()
	config.CheckInterval, err = readDuration(c, "check-interval")
	if err != nil {
		return nil, err
	}
	if err := readListenFlags(c, config); err != nil {
		return nil, err
	}
	if err := readClusterFlags(c, config); err != nil {
		return nil, err
	}
	maxBytes, err := readMaxBytes(c)
	if err != nil {
		return nil, err
	}
	if maxBytes != nil {
		config.MaxBytes = *maxBytes
	}
	if err := config.CheckMaxBytes(); err != nil {
		return nil, usagef(c, "%v", err)
	}
	dataDir := c.String("data")
	if dataDir == "" {
		// An unset shell variable must not lead to the default directory.
		if c.IsSet("data") {
			return nil, usagef(c, "--data needs a directory")
		}
		dataDir, err = defaultDataDir()
		if err != nil {
			return nil, err
		}
	}
	config.DataDir, err = directoryToMake(c, "--data", dataDir)
	return config, err
}

func logFormatFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "log-format", Usage: "write the daemon's log as `F`, text or json", Value: "text",
		Action: func(c *cli.Context, format string) error {
			if !daemon.IsLogFormat(format) {
				return usagef(c, "--log-format %q is neither text nor json", format)
			}
			return nil
		},
	}
}

// defaultDataDir follows the XDG rules, under which a relative path is ignored.
func defaultDataDir() (string, error) {
	if base := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "topicfs"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fault.New(syscall.ENOENT, "there is no default data directory, as %w; name one with --data", err)
	}
	return filepath.Join(home, ".local", "share", "topicfs"), nil
}
