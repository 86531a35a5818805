// Package consume feeds a mount's new records to a command, and moves a cursor past them. It uses nothing
// but the mount's files, as a script would.
//
// The unit of work is a run. With a partition's cursor locked, a run feeds the records from the cursor to the
// end, and moves the cursor only if all of them were taken. So each record is delivered at least once.
//
// A consumer of one partition keeps the lock until it exits. A consumer of a topic locks each partition only
// for a run, so any number of them can share a topic, and one that dies leaves nothing to clear up. Locks do
// not reach other hosts, so on a cluster it also joins the consumer group, and keeps to the partitions that
// the group gives it.
//
// With --to or --dead-letter the consumer is a stage. It holds a run's output in a spool, and then commits that
// and the cursor in one transaction.
//
//	stage.go       cutting a run into parts, when it fails or its output is too large
//	suspects.go    telling a bad record from a broken command
//	deadletter.go  a bad record as it is stored
//	commit.go      a transaction, through the mount's files and through restarts of the daemon
package consume

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/data/format"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

// Options are the flags of `topicfs consume`.
type Options struct {
	Cursor string
	// From is the point at which to make the cursor if it is missing. Empty means the start.
	From   string
	Follow bool
	// Max is the most records in one run, or 0 for no limit.
	Max    int64
	Format *format.Format
	// SkipGaps goes on from the start, rather than fail, if unread records have been deleted.
	SkipGaps bool
	// Command is started for each run, with the records as its input. With none, they go to Stdout.
	Command        []string
	Stdout, Stderr io.Writer
	// OKExits are the exit statuses that count as success.
	OKExits []int
	Retries int

	// To is the log that takes the output in place of Stdout, and DeadLetter the log.jsonl that takes the
	// records on which the command fails. Either may be empty.
	To, DeadLetter string
	// Topic is the name of the topic that is consumed, and Errors the path of the mount's .errors. Only a stage needs them.
	Topic, Errors string
}

// Consumer consumes one topic or partition. It belongs to one goroutine.
type Consumer struct {
	opts      Options
	dir       string
	isTopic   bool
	onCluster bool
	member    *member // set for a cluster's topic, once the group has been joined
	// planned has, by partition, the offset at which a member makes the cursor if it is given that partition.
	planned map[string]int64
	// signals keeps the first SIGINT or SIGTERM. Nothing reads from it.
	signals chan os.Signal

	// These are for a stage.
	spool *spool
	// transaction is the name of each of this process's transactions.
	transaction string
	evidence    evidence
}

// New returns a consumer of dir, which must be a topic or a partition of a mount.
func New(dir string, opts Options) (*Consumer, error) {
	// Only a topic has keys/. Asking a topic for an offset would fail, and leave a line in .errors.
	_, err := os.Stat(filepath.Join(dir, "keys"))
	c := &Consumer{opts: opts, dir: dir, isTopic: err == nil}
	proof := "@end.offset"
	if c.isTopic {
		proof = "log.follow"
	}
	if _, err := os.Stat(filepath.Join(dir, proof)); err != nil {
		return nil, fault.New(syscall.ENOENT, "cannot consume %s: %w; name a topic or a partition of a mount, such as MOUNTPOINT/orders", dir, errors.Unwrap(err))
	}
	return c, nil
}

// IsTopic reports whether the directory is a topic rather than a partition.
func (c *Consumer) IsTopic() bool { return c.isTopic }

// Consume makes a run in each partition. With Follow it goes on until SIGINT or SIGTERM, or until the mount is gone.
func (c *Consumer) Consume(ctx context.Context) error {
	ctx, stop := c.watchSignals(ctx)
	defer stop()
	if c.opts.To != "" || c.opts.DeadLetter != "" {
		spool, err := newSpool()
		if err != nil {
			return err
		}
		defer spool.close()
		c.spool = spool
		c.transaction = rand.Text()
	}
	consume := c.consumePartition
	if c.isTopic {
		consume = c.consumeTopic
	}
	err := consume(ctx)
	if (errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ESTALE)) && isRemoved(c.dir) {
		return fault.New(syscall.ENOENT, "%s has been removed, or its mount is gone", c.dir)
	}
	return err
}

func (c *Consumer) consumePartition(ctx context.Context) error {
	text, err := os.ReadFile(filepath.Join(c.dir, "stats"))
	if err != nil {
		return err
	}
	var stats monitor.Stats
	if err := json.Unmarshal(text, &stats); err != nil {
		return err
	}
	c.onCluster = stats.Cluster
	if c.opts.From != "" {
		if err := c.makeCursors(ctx, []string{c.dir}); err != nil {
			return err
		}
	}
	cursor, err := c.lockCursor(ctx, c.dir, lockPatience)
	if err != nil {
		return err
	}
	defer cursor.close()
	if c.opts.Follow {
		return c.follow(ctx, func(*arrivals) (bool, error) { return c.run(ctx, cursor) })
	}
	_, err = c.run(ctx, cursor)
	return err
}

// follow calls run now, and again whenever it has left records or new ones have arrived.
func (c *Consumer) follow(ctx context.Context, run func(*arrivals) (more bool, err error)) error {
	// Start watching before the first run, so that a record which arrives between a run
	// and the wait is not missed.
	arrivals, err := watchArrivals(c.dir)
	if err != nil {
		return err
	}
	if err := c.joinGroup(); err != nil {
		return err
	}
	if c.member != nil {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { c.member.watch(watching, arrivals.noteAny) })
		defer watcher.Wait()
		defer stop()
	}
	for {
		more, err := run(arrivals)
		if err != nil && ctx.Err() != nil { // A signal has cut the run short, which is how following ends.
			c.warn("%v", err)
			return nil
		}
		var again <-chan time.Time
		if d, ok := errors.AsType[*doubt](err); ok && d.mayWait() {
			c.warn("%v; waiting for another record to try it on", err)
			more = false
			again = time.After(doubtPause)
		} else if err != nil {
			return err
		}
		if goOn, err := arrivals.await(ctx, more, again); !goOn {
			return err
		}
	}
}

func (c *Consumer) warn(format string, args ...any) {
	fmt.Fprintf(c.opts.Stderr, "topicfs: "+format+"\n", args...)
}
