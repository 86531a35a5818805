package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
	"topicfs/internal/data/format"
	"topicfs/internal/monitor"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:      "consume",
		Usage:     "feed new records to a command, and move a cursor past them",
		ArgsUsage: "DIR",
		UsageText: "topicfs consume --cursor NAME [--from POINT] [--follow] [--max N] [--format F] [--on-gap fail|start] DIR [-- COMMAND...]",
		Description: `Feeds the records from the cursor to the end to standard output, or to the
standard input of COMMAND, which finds their half-open range of offsets in
TOPICFS_FROM and TOPICFS_TO, and their partition in TOPICFS_PARTITION.
With no new records, COMMAND is not run.

The cursor moves only if every byte was read and COMMAND exited 0; otherwise
consume exits 1, and the next run gets the same records. So each is delivered
at least once. A missing cursor is made at the start, or at --from, and consume
says so. The cursor is locked: a second consume waits up to 2 seconds for it,
then exits 1 having done nothing.

DIR is a partition or a topic. For a topic there is a run for each partition,
with the cursor of that name in each. Several consumes share the partitions:
each locks one for a run, and passes over those that others have. On a cluster
each is a member of the consumer group NAME, so they may be on several hosts.

Without --follow there is one run. With it, there is another whenever records
are left or arrive, until a run fails, or with status 0 at SIGINT, SIGTERM or
unmount. A signal reaches a running COMMAND as SIGTERM.

topicfs consume --cursor billing ~/topics/orders/0 -- ./bill.sh
topicfs consume --cursor audit --follow --format jsonl ~/topics/orders`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "cursor", Usage: "keep the position in cursors/`NAME` (required)"},
			&cli.StringFlag{Name: "from", Usage: "start a new cursor at `POINT`, such as end or ts=-1h", DefaultText: "start"},
			&cli.BoolFlag{Name: "follow", Usage: "go on, and wait for new records", DisableDefaultText: true},
			&cli.Int64Flag{Name: "max", Usage: "feed at most `N` records a run", DefaultText: "all"},
			&cli.StringFlag{Name: "format", Value: "text", Usage: "feed records as `F`: text, kv, jsonl, stamped, raw, or whole batches"},
			&cli.StringFlag{Name: "on-gap", Value: "fail", Usage: "`WHAT` to do if unread records were deleted: fail, or warn and go on from the start"},
		},
		Action: consume,
	}
}

// consumer moves one cursor, using nothing but the files of a mount.
type consumer struct {
	dir       string
	isTopic   bool
	onCluster bool
	member    *member // set for a cluster's topic, once it has joined
	// planned has, by partition, where a member is to make the cursor if it comes to own that partition.
	planned   map[string]int64
	cursor    *lockedCursor
	format    *format.Format
	max       int64 // 0 for no limit
	skipsGaps bool
	feed      func(ctx context.Context, records io.Reader, offsets runRange) error
	warnings  io.Writer
}

// runRange is the records of one run.
type runRange struct {
	partition string
	from, to  int64
}

func consume(c *cli.Context) error {
	k, err := newConsumer(c)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	cursor, partitions := c.String("cursor"), []string{k.dir}
	if k.isTopic {
		_, noGroups := os.Stat(filepath.Join(k.dir, name.MemberPrefix+cursor))
		k.onCluster = !errors.Is(noGroups, os.ErrNotExist)
		defer func() { k.member.leave() }()
		partitions, err = partitionsOf(k.dir)
	} else {
		k.onCluster, err = isOnCluster(k.dir)
	}
	if err == nil && (k.isTopic || c.IsSet("from")) {
		err = k.makeCursors(ctx, partitions, cursor, strings.TrimPrefix(c.String("from"), "@"))
	}
	switch {
	case err != nil:
		return err
	case k.isTopic && c.Bool("follow"):
		return k.followTopic(ctx, cursor)
	case k.isTopic:
		return k.runTopic(ctx, cursor)
	}
	if k.cursor, err = k.lockCursor(ctx, cursor, lockPatience); err != nil {
		return err
	}
	defer k.cursor.close()
	if c.Bool("follow") {
		return k.follow(ctx, cursor, func() (bool, error) { return k.run(ctx) })
	}
	_, err = k.run(ctx)
	return err
}

func newConsumer(c *cli.Context) (*consumer, error) {
	onGap := c.String("on-gap")
	k := &consumer{format: format.Public(c.String("format")), max: c.Int64("max"), skipsGaps: onGap == "start", warnings: c.App.ErrWriter}
	switch badName := name.CheckCursor(c.String("cursor")); {
	case !c.IsSet("cursor"):
		return nil, usagef(c, "consume needs --cursor NAME")
	case badName != nil:
		return nil, usagef(c, "%v", badName)
	case c.Args().First() == "":
		return nil, usagef(c, "consume needs a DIR, which is a topic or a partition")
	case k.format == nil:
		return nil, usagef(c, "%q is no format; use text, %s", c.String("format"), strings.Join(format.Suffixes(), ", "))
	case c.IsSet("max") && k.max < 1:
		return nil, usagef(c, "--max must be at least 1")
	case k.max > 0 && k.format == format.Batches:
		return nil, usagef(c, "--max counts records, and batches cannot be cut")
	case onGap != "fail" && !k.skipsGaps:
		return nil, usagef(c, "--on-gap is fail or start, not %q", onGap)
	}
	k.feed = outputFeeder{c.App.Writer}.feed
	if c.NArg() > 1 {
		if isDirectory(c.Args().Get(1)) {
			return nil, usagef(c, "the COMMAND %q is a directory; consume takes one DIR, so name the topic", c.Args().Get(1))
		}
		k.feed = commandFeeder{c.Args().Tail(), c.App.Writer, c.App.ErrWriter}.feed
	}
	var err error
	if k.dir, err = daemon.Resolve(c.Args().First()); err != nil {
		return nil, err
	}
	// Only a topic has both of these. Finding that it lacks an offset would leave a line in .errors.
	_, err = os.Stat(filepath.Join(k.dir, "keys"))
	k.isTopic = err == nil
	if _, err = os.Stat(filepath.Join(k.dir, "log.follow")); !k.isTopic {
		_, err = os.Stat(filepath.Join(k.dir, "@end.offset"))
	}
	if err != nil {
		return nil, fault.New(syscall.ENOENT, "cannot consume %s: %w; name a topic or a partition of a mount, such as MOUNTPOINT/orders", k.dir, errors.Unwrap(err))
	}
	if c.IsSet("from") {
		point, err := name.ParsePoint(strings.TrimPrefix(c.String("from"), "@"), time.Now())
		if err != nil {
			return nil, usagef(c, "--from: %v", err)
		} else if k.isTopic && (point.Kind == name.Offset || point.Kind == name.Back) {
			return nil, usagef(c, "--from %s counts offsets, and each partition has its own; use start, end, ts=TIME or cursor=NAME", c.String("from"))
		}
	}
	return k, nil
}

func isOnCluster(partition string) (bool, error) {
	var stats monitor.Stats
	text, err := os.ReadFile(filepath.Join(partition, "stats"))
	if err == nil {
		err = json.Unmarshal(text, &stats)
	}
	return stats.Cluster, err
}

// isDirectory reports whether COMMAND names a directory and no program. That happens when
// the shell expands a DIR such as orders/* to several words.
func isDirectory(command string) bool {
	_, noProgram := exec.LookPath(command)
	info, err := os.Stat(command)
	return noProgram != nil && err == nil && info.IsDir()
}

func (k *consumer) follow(ctx context.Context, cursor string, run func() (more bool, err error)) error {
	// Start watching before the first run, so that a record which arrives between a run
	// and the wait is not missed.
	arrivals, err := watchArrivals(k.dir)
	if err == nil {
		err = k.joinGroup(cursor)
	}
	if err != nil {
		return err
	}
	if k.member != nil {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { k.member.watch(watching, arrivals.wake) })
		defer watcher.Wait()
		defer stop()
	}
	for {
		more, err := run()
		if err != nil && ctx.Err() != nil {
			fmt.Fprintf(k.warnings, "topicfs: %v\n", err)
			return nil
		} else if err != nil {
			return err
		}
		if goOn, err := arrivals.await(ctx, more); !goOn {
			return err
		}
	}
}

// run feeds the new records once, and reports whether it left some.
func (k *consumer) run(ctx context.Context) (more bool, err error) {
	for {
		from, err := k.cursor.offset()
		if err != nil {
			return false, err
		}
		more, err := k.runFrom(ctx, from)
		if !errors.Is(err, syscall.ERANGE) && !errors.Is(err, syscall.ESTALE) {
			return more, err
		}
		start, startErr := readOffset(filepath.Join(k.dir, "start"))
		if startErr != nil || start <= from {
			return false, err
		}
		gap := fmt.Sprintf("cursor %s was overtaken: offsets %d to %d were deleted before they were consumed", k.cursor.path(), from, start-1)
		if !k.skipsGaps {
			return false, fault.New(syscall.ERANGE, "%s; use --on-gap start to go on without them", gap)
		}
		// ERANGE means that the start has moved again.
		if err := k.cursor.save(start); err == nil {
			fmt.Fprintf(k.warnings, "topicfs: %s; going on from %d\n", gap, start)
		} else if !errors.Is(err, syscall.ERANGE) {
			return false, err
		}
	}
}

func (k *consumer) runFrom(ctx context.Context, from int64) (more bool, err error) {
	// A group with members refuses the cursor, and that must show before any record is fed.
	// This also keeps the cluster from forgetting the cursor of an idle partition.
	if k.onCluster && k.member == nil {
		if err := k.cursor.save(from); err != nil {
			return false, err
		}
	}
	end, err := readOffset(filepath.Join(k.dir, "end"))
	if err != nil || from == end {
		return false, err
	}
	to, err := k.limit(from, end)
	if err != nil {
		return false, err
	}
	file, err := k.open(from, to, k.format)
	if err != nil {
		return false, err
	}
	defer file.Close()
	records := bufio.NewReaderSize(file, feedBuffer)
	// Compaction and transactions can leave a range of offsets with no record.
	if _, err = records.Peek(1); err == nil {
		err = k.feed(ctx, records, runRange{filepath.Base(k.dir), from, to})
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	if err != nil {
		return false, fmt.Errorf("%w; cursor %s stays at %d", err, k.cursor.path(), from)
	}
	return to < end, k.cursor.save(to)
}

// open opens a range as a .follow stream. Unlike a regular file, a stream need not have
// its size worked out first, and stays readable when compaction rewrites its records.
func (k *consumer) open(from, to int64, f *format.Format) (*os.File, error) {
	suffix := ".follow"
	if f != format.Text {
		suffix = "." + f.Name + suffix
	}
	return os.Open(filepath.Join(k.dir, fmt.Sprintf("@%d..%d%s", from, to, suffix)))
}

// limit returns the offset of the first record that --max leaves out, or end.
// It counts records, since offsets may have gaps.
func (k *consumer) limit(from, end int64) (int64, error) {
	if k.max == 0 || end-from <= k.max {
		return end, nil
	}
	file, err := k.open(from, end, format.JSONL)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	lines := bufio.NewReaderSize(file, 64<<10)
	for left := k.max; left > 0 && (err == nil || errors.Is(err, bufio.ErrBufferFull)); {
		if _, err = lines.ReadSlice('\n'); err == nil {
			left--
		}
	}
	var member string
	if err == nil {
		member, err = lines.ReadString(',')
	}
	if errors.Is(err, io.EOF) {
		return end, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimPrefix(strings.TrimSuffix(member, ","), `{"offset":`), 10, 64)
}
