package cli

import (
	"slices"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:      "serve",
		Usage:     "be a Kafka broker, with no mount",
		UsageText: "topicfs serve --data DIR --listen [HOST:]PORT [flags]",
		Description: `Needs neither FUSE nor privileges. Stays in the foreground, prints its address
once it is ready, logs to standard error, and stops at SIGTERM or SIGINT.

topicfs serve --data /tmp/kafka --listen 9092
topicfs serve --data /var/lib/kafka/data --listen 0 --read-only`,
		Flags: slices.Concat(
			[]cli.Flag{&cli.StringFlag{Name: "data", Usage: "keep the records in `DIR`"}},
			listenFlags(),
			storeFlags(),
			[]cli.Flag{logFormatFlag()},
		),
		Action: func(c *cli.Context) error {
			config, err := readServeFlags(c)
			if err != nil {
				return err
			}
			return daemon.ServeWithoutMount(config, buildVersion(), c.App.Writer, c.App.ErrWriter)
		},
	}
}

func readServeFlags(c *cli.Context) (config *daemon.Config, err error) {
	if c.NArg() > 0 {
		return nil, usagef(c, "serve takes only flags, not %q; name the directory with --data", c.Args().Slice())
	}
	for _, needed := range []string{"data", "listen"} {
		if !c.IsSet(needed) {
			return nil, usagef(c, "serve needs --%s", needed)
		}
	}
	config = new(daemon.Config)
	if err := readStoreFlags(c, config); err != nil {
		return nil, err
	}
	if err := readListenFlags(c, config); err != nil {
		return nil, err
	}
	if err := config.Check(); err != nil {
		return nil, usagef(c, "%v", err)
	}
	config.DataDir, err = readDataDir(c)
	return config, err
}
