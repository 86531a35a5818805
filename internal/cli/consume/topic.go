package consume

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// retryPause is how soon a consumer looks again at a partition that another is working on.
const retryPause = 100 * time.Millisecond

func (c *Consumer) consumeTopic(ctx context.Context) error {
	_, err := os.Stat(c.memberPath())
	c.onCluster = !errors.Is(err, fs.ErrNotExist)
	dirs, err := partitionsOf(c.dir)
	if err != nil {
		return err
	}
	if err := c.makeCursors(ctx, dirs); err != nil {
		return err
	}
	defer c.leaveGroup()
	if c.opts.Follow {
		return c.followTopic(ctx)
	}
	return c.runTopic(ctx)
}

// partitionsOf returns the directories of a topic's partitions, in order of number.
func partitionsOf(topic string) (dirs []string, err error) {
	entries, err := os.ReadDir(topic)
	var numbers []int
	for _, e := range entries {
		if number, err := strconv.Atoi(e.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	return dirsOf(topic, numbers), err
}

func dirsOf(topic string, numbers []int) (dirs []string) {
	slices.Sort(numbers)
	for _, number := range numbers {
		dirs = append(dirs, filepath.Join(topic, strconv.Itoa(number)))
	}
	return dirs
}

// round is the outcome of going through a topic's partitions once.
type round struct {
	more        []string // the partitions in which --max has left some records
	locked      []string // those that another consumer was working on
	elsewhere   []string // those that the group has given to another member
	rebalancing bool     // the group had not settled who gets what
	doubted     []string // those whose records fail, while the command has yet to succeed on any
	doubt       *doubt   // their errors as one
}

// runPartitions makes one run for each of the partitions that no other consumer has, until one fails.
// It comes back to those in doubt if the command has succeeded in another.
func (c *Consumer) runPartitions(ctx context.Context, dirs []string) (round, error) {
	r, err := c.runEach(ctx, dirs)
	if err == nil && r.doubt != nil && c.evidence.hasSuccess() {
		var again round
		again, err = c.runEach(ctx, r.doubted)
		r.more = append(r.more, again.more...)
		r.locked = append(r.locked, again.locked...)
		r.elsewhere = append(r.elsewhere, again.elsewhere...)
		r.doubt = again.doubt
	}
	if err == nil && r.doubt != nil {
		err = r.doubt
	}
	return r, err
}

func (c *Consumer) runEach(ctx context.Context, dirs []string) (r round, err error) {
	if c.member != nil {
		return c.runAssigned(ctx, dirs)
	}
	for _, dir := range dirs {
		if ctx.Err() != nil {
			break
		}
		if err := c.runPartition(ctx, dir, &r); err != nil && !isRemoved(dir) {
			return r, err
		}
	}
	return r, nil
}

// isRemoved opens a file of a topic or a partition. A stat would still succeed while the rmdir is under way.
func isRemoved(dir string) bool {
	file, err := os.Open(filepath.Join(dir, "@end.follow"))
	if err == nil {
		_ = file.Close()
	}
	return errors.Is(err, fs.ErrNotExist)
}

func (c *Consumer) runPartition(ctx context.Context, dir string, r *round) error {
	cursor, err := c.lockCursor(ctx, dir, 0)
	if errors.Is(err, errLocked) {
		r.locked = append(r.locked, dir)
		return nil
	}
	if err != nil {
		return err
	}
	defer cursor.close()
	more, err := c.run(ctx, cursor)
	if more {
		r.more = append(r.more, dir)
	}
	if d, ok := errors.AsType[*doubt](err); ok {
		r.doubted = append(r.doubted, dir)
		r.doubt = d.add(r.doubt)
		return nil
	}
	return err
}

// runTopic makes one run in each partition. It keeps coming back to those that other consumers have, and
// leaves them to those consumers once it has had nothing to do for lockPatience.
func (c *Consumer) runTopic(ctx context.Context) error {
	dirs, err := partitionsOf(c.dir)
	if err != nil {
		return err
	}
	if err := c.joinGroup(); err != nil {
		return err
	}
	var deadline time.Time
	for {
		r, err := c.runPartitions(ctx, dirs)
		if err != nil {
			return err
		}
		left := slices.Concat(r.locked, r.elsewhere)
		if deadline.IsZero() || r.rebalancing || len(left) < len(dirs) {
			deadline = time.Now().Add(lockPatience)
		}
		dirs = left
		if len(dirs) == 0 || time.Now().After(deadline) || !pause(ctx, retryPause) {
			break
		}
	}
	if ctx.Err() != nil {
		return errors.New("stopped by a signal, perhaps before the last partition")
	}
	return nil
}

// followTopic visits only the partitions that have changed, and those in which it has not finished.
func (c *Consumer) followTopic(ctx context.Context) error {
	wasKeptOut := false
	var dirs []string
	return c.follow(ctx, func(changes *arrivals) (bool, error) {
		changed, err := changes.take(c.dir)
		if err != nil {
			return false, err
		}
		dirs = inOrder(append(dirs, changed...))
		r, err := c.runPartitions(ctx, dirs)
		isKeptOut := errors.Is(err, errGroupIsLive)
		if err != nil && !isKeptOut {
			return false, err
		}
		if isKeptOut && !wasKeptOut {
			c.warn("waiting for Kafka's clients to leave group %s", c.opts.Cursor)
		}
		wasKeptOut = isKeptOut
		if !isKeptOut {
			dirs = slices.Concat(r.more, r.locked, r.elsewhere)
		}
		// No event says when another consumer lets a partition go or dies, so this has to poll.
		mustLookAgain := len(r.locked) > 0 || r.rebalancing || isKeptOut
		if mustLookAgain && len(r.more) == 0 {
			pause(ctx, retryPause)
		}
		return len(r.more) > 0 || mustLookAgain, nil
	})
}

// inOrder sorts the directories of one topic's partitions by number, and drops repeats.
func inOrder(dirs []string) []string {
	slices.SortFunc(dirs, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	return slices.Compact(dirs)
}
