package cli

import (
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/cli/consume"
	"topicfs/internal/daemon"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
)

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:      "consume",
		Usage:     "feed new records to a command, and move a cursor past them",
		ArgsUsage: "DIR",
		UsageText: "topicfs consume --cursor NAME [--from POINT] [--follow] [--max N] [--format F] [--on-gap fail|start] [--to FILE] [--ok-exit LIST] [--retries N] [--dead-letter TOPIC] DIR [-- COMMAND...]",
		Description: `Feeds the records from the cursor to the end to standard output, or to the
standard input of COMMAND, which finds their half-open range of offsets in
TOPICFS_FROM and TOPICFS_TO, and their partition in TOPICFS_PARTITION.
With no new records, COMMAND is not run.

The cursor moves only if every byte was read and COMMAND exited 0; otherwise
consume exits 1, and the next run gets the same records. So each is delivered
at least once. A missing cursor is made at the start, or at --from, and consume
says so. The cursor is locked: a second consume waits up to 2 seconds for it,
then exits 1 having done nothing.

With --to, the output becomes records of FILE, which is a log, log.kv or
log.jsonl of the same mount. It is stored together with the cursor's move or
not at all, so it is there exactly once. COMMAND's other effects may repeat.

With --dead-letter, a run that fails is narrowed down to the records that fail
alone, which go to TOPIC. If COMMAND fails on everything, consume exits 1.

DIR is a partition or a topic. For a topic there is a run for each partition,
with the cursor of that name in each. Several consumes share the partitions:
each locks one for a run, and passes over those that others have. On a cluster
each is a member of the consumer group NAME, so they may be on several hosts.

Without --follow there is one run. With it, there is another whenever records
are left or arrive, until a run fails, or with status 0 at SIGINT, SIGTERM or
unmount. A signal reaches a running COMMAND as SIGTERM.

topicfs consume --cursor billing ~/topics/orders/0 -- ./bill.sh
topicfs consume --cursor audit --follow --format jsonl ~/topics/orders
topicfs consume --cursor errors --follow api --to errors/log --ok-exit 0,1 -- grep ERROR`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "cursor", Usage: "keep the position in cursors/`NAME` (required)"},
			&cli.StringFlag{Name: "from", Usage: "start a new cursor at `POINT`, such as end or ts=-1h", DefaultText: "start"},
			&cli.BoolFlag{Name: "follow", Usage: "go on, and wait for new records", DisableDefaultText: true},
			&cli.Int64Flag{Name: "max", Usage: "feed at most `N` records a run", DefaultText: "all"},
			&cli.StringFlag{Name: "format", Value: "text", Usage: "feed records as `F`: text, kv, jsonl, stamped, raw, or whole batches"},
			&cli.StringFlag{Name: "on-gap", Value: "fail", Usage: "`WHAT` to do if unread records were deleted: fail, or warn and go on from the start"},
			&cli.StringFlag{Name: "to", Usage: "append the output to `FILE`, a log of the same mount, exactly once"},
			&cli.StringFlag{Name: "ok-exit", Value: "0", Usage: "count the exit statuses in `LIST`, such as 0,1, as success"},
			&cli.IntFlag{Name: "retries", Usage: "make a run that fails up to `N` more times"},
			&cli.StringFlag{Name: "dead-letter", Usage: "move the records on which COMMAND fails to `TOPIC`, and go on"},
		},
		Action: runConsume,
	}
}

func runConsume(c *cli.Context) error {
	opts, err := readConsumeFlags(c)
	if err != nil {
		return err
	}
	dir, err := daemon.Resolve(c.Args().First())
	if err != nil {
		return err
	}
	if err := readStageFlags(c, dir, &opts); err != nil {
		return err
	}
	consumer, err := consume.New(dir, opts)
	if err != nil {
		return err
	}
	if c.IsSet("from") {
		point, err := name.ParsePoint(opts.From, time.Now())
		if err != nil {
			return usagef(c, "--from: %v", err)
		}
		if consumer.IsTopic() && (point.Kind == name.Offset || point.Kind == name.Back) {
			return usagef(c, "--from %s counts offsets, and each partition has its own; use start, end, ts=TIME or cursor=NAME", c.String("from"))
		}
	}
	return consumer.Consume(c.Context)
}

func readConsumeFlags(c *cli.Context) (consume.Options, error) {
	onGap := c.String("on-gap")
	opts := consume.Options{
		Cursor:   c.String("cursor"),
		From:     strings.TrimPrefix(c.String("from"), "@"),
		Follow:   c.Bool("follow"),
		Max:      c.Int64("max"),
		Format:   format.Public(c.String("format")),
		SkipGaps: onGap == "start",
		Command:  c.Args().Tail(),
		Stdout:   c.App.Writer,
		Stderr:   c.App.ErrWriter,
	}
	badName := name.CheckCursor(opts.Cursor)
	switch {
	case !c.IsSet("cursor"):
		return opts, usagef(c, "consume needs --cursor NAME")
	case badName != nil:
		return opts, usagef(c, "%v", badName)
	case c.Args().First() == "":
		return opts, usagef(c, "consume needs a DIR, which is a topic or a partition")
	case opts.Format == nil:
		return opts, usagef(c, "%q is no format; use text, %s", c.String("format"), strings.Join(format.Suffixes(), ", "))
	case c.IsSet("max") && opts.Max < 1:
		return opts, usagef(c, "--max must be at least 1")
	case opts.Max > 0 && opts.Format == format.Batches:
		return opts, usagef(c, "--max counts records, and batches cannot be cut")
	case onGap != "fail" && !opts.SkipGaps:
		return opts, usagef(c, "--on-gap is fail or start, not %q", onGap)
	case len(opts.Command) > 0 && isDirectory(opts.Command[0]):
		return opts, usagef(c, "the COMMAND %q is a directory; consume takes one DIR, so name the topic", opts.Command[0])
	}
	return opts, nil
}

// isDirectory reports whether COMMAND names a directory and no program. That happens when
// the shell expands a DIR such as orders/* to several words.
func isDirectory(command string) bool {
	_, noProgram := exec.LookPath(command)
	info, err := os.Stat(command)
	return noProgram != nil && err == nil && info.IsDir()
}
