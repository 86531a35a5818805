package cli

import (
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// storeFlags say how mount and serve keep a data directory.
func storeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "set", Usage: "save `KEY=VALUE` as a default for all topics; KEY= clears it"},
		&cli.StringFlag{Name: "check-interval", Usage: "run retention and compaction every `D`", Value: "5m"},
		&cli.StringFlag{Name: "max-bytes", Usage: "keep the data directory within `SIZE`, by deleting old records; 0 is no limit"},
		&cli.BoolFlag{Name: "read-only", Usage: "show the directory, which may be a broker's, and never write to it", DisableDefaultText: true},
		&cli.BoolFlag{Name: "adopt", Usage: "take over a directory that Kafka wrote", DisableDefaultText: true},
	}
}

// readStoreFlags also reads --log-format. The caller calls config.Check once it has read its other flags.
func readStoreFlags(c *cli.Context, config *daemon.Config) (err error) {
	config.ReadOnly = c.Bool("read-only")
	config.Adopt = c.Bool("adopt")
	config.LogFormat = c.String("log-format")
	defaults := settings.Assignments{}
	for _, assignment := range c.StringSlice("set") {
		if err := defaults.Add(assignment); err != nil {
			return usagef(c, "--set %q: %v", assignment, err)
		}
	}
	if len(defaults) > 0 {
		config.Defaults = defaults.Changes()
	}
	config.CheckInterval, err = readDuration(c, "check-interval")
	if err != nil {
		return err
	}
	config.MaxBytes, err = readMaxBytes(c)
	return err
}

func readMaxBytes(c *cli.Context) (int64, error) {
	if !c.IsSet("max-bytes") {
		return 0, nil
	}
	size, ok := parseSize(c.String("max-bytes"))
	if !ok {
		return 0, usagef(c, "--max-bytes %q is no size; use one such as 20GiB", c.String("max-bytes"))
	}
	return size, nil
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

func readDataDir(c *cli.Context) (dataDir string, err error) {
	dataDir = c.String("data")
	if dataDir == "" {
		// An unset shell variable must not lead to the default directory.
		if c.IsSet("data") {
			return "", usagef(c, "--data needs a directory")
		}
		dataDir, err = defaultDataDir()
		if err != nil {
			return "", err
		}
	}
	return directoryToMake(c, "--data", dataDir)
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
