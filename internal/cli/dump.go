package cli

import (
	"errors"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/cli/dump"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
)

func dumpFormats() []string { return append([]string{format.Text.Name}, format.Suffixes()...) }

func dumpCommand() *cli.Command {
	return &cli.Command{
		Name:      "dump",
		Usage:     "print a partition, a segment or an index, with no mount",
		ArgsUsage: "PATH",
		UsageText: "topicfs dump [flags] PATH",
		Description: `Without --format it prints a line for each batch, or for each entry of an index.
It changes nothing. It goes on past damage, names what it skipped, and exits 1.
A POINT is as in an @ name: 1234, start, end, -100 or ts=TIME.

topicfs dump data/orders-0
topicfs dump data/orders-0 --format jsonl --from ts=-1h --to +10`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Usage: "print the records as `F`: " + strings.Join(dumpFormats(), ", ")},
			&cli.StringFlag{Name: "from", Usage: "start at `POINT`", DefaultText: "start"},
			&cli.StringFlag{Name: "to", Usage: "stop before `POINT`, or after +N offsets", DefaultText: "end"},
			readUncommittedFlag(),
		},
		Action: runDump,
	}
}

func runDump(c *cli.Context) error {
	path, err := pathArgument(c)
	if err != nil {
		return err
	}
	opts, err := readDumpFlags(c)
	if err != nil {
		return err
	}
	bar := newProgressBar(c.App.ErrWriter, "dumping")
	opts.Report = bar.print
	if bar.wanted && !isTerminal(c.App.Writer) { // On the records' own terminal, the bar would be mixed with them.
		opts.Progress = bar.set
	}
	// With SIGPIPE ignored, a reader that closes the pipe gives EPIPE, from write and from sendfile alike.
	signal.Ignore(syscall.SIGPIPE)
	opts.OnlyLogs = c.NumFlags() > 0
	complete, err := dump.Print(c.Context, c.App.Writer, path, opts)
	bar.clear()
	switch {
	case errors.Is(err, dump.ErrIndex):
		return usagef(c, "%s is an index, which is printed whole and takes no flags", path)
	case err != nil && !errors.Is(err, syscall.EPIPE):
		return explainMissing(path, err)
	case !complete:
		return exitStatus(1)
	}
	return nil
}

func readDumpFlags(c *cli.Context) (opts dump.Options, err error) {
	opts.Range.From = name.Point{Kind: name.Start}
	opts.ReadUncommitted = c.Bool("read-uncommitted")
	if c.IsSet("format") {
		if !slices.Contains(dumpFormats(), c.String("format")) {
			return opts, usagef(c, "--format %q is not one of %s", c.String("format"), strings.Join(dumpFormats(), ", "))
		}
		opts.Format = format.Public(c.String("format"))
	}
	now := time.Now()
	if c.IsSet("from") {
		opts.Range.From, err = name.ParsePoint(c.String("from"), now)
		if err != nil {
			return opts, usagef(c, "--from: %v", err)
		}
	}
	if c.IsSet("to") {
		to, err := name.ParseTo(opts.Range.From, c.String("from"), c.String("to"), now)
		if err != nil {
			return opts, usagef(c, "--to: %v", err)
		}
		opts.Range.To = &to
	}
	return opts, nil
}
