package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// retryPause is how soon a consumer looks again at a partition that another is working on.
const retryPause = 100 * time.Millisecond

// A consumer of a topic locks a partition's cursor only for one run. So any number of them share the
// partitions with no more agreement than that, and one that dies leaves nothing to clear up. On a cluster
// it keeps to the partitions that its group has given it.

func partitionsOf(topic string) (dirs []string, err error) {
	entries, err := os.ReadDir(topic)
	var numbers []int
	for _, e := range entries {
		if number, err := strconv.Atoi(e.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for _, number := range numbers {
		dirs = append(dirs, filepath.Join(topic, strconv.Itoa(number)))
	}
	return dirs, err
}

// makeCursors makes a cursor at a point in each partition, unless any has it already. So a partition that
// is added later is consumed from its start. A lock on the first cursors/ keeps another consumer from
// using a cursor half made.
func (k *consumer) makeCursors(ctx context.Context, partitions []string, name, point string) error {
	if len(partitions) == 0 {
		return nil
	}
	lock, err := os.Open(filepath.Join(partitions[0], "cursors"))
	if err != nil {
		return err
	}
	defer lock.Close()
	mode := unix.LOCK_EX
	if point == "" {
		mode = unix.LOCK_SH
	}
	if err := awaitLock(ctx, lock, mode); err != nil {
		return fmt.Errorf("cannot lock %s: %w", lock.Name(), err)
	}
	if point == "" || anyHasCursor(partitions, name) {
		return nil
	}
	other, isCursor := strings.CutPrefix(point, "cursor=")
	isKnown := isCursor && anyHasCursor(partitions, other)
	offsets := make([]int64, len(partitions))
	for i, partition := range partitions {
		from := point
		if isKnown && !anyHasCursor(partitions[i:i+1], other) {
			from = "start"
		}
		if offsets[i], err = readOffset(filepath.Join(partition, "@"+from+".offset")); err != nil {
			return fmt.Errorf("cannot find --from %s in %s: %w; see the mount's .errors", point, partition, errors.Unwrap(err))
		}
	}
	k.planned = map[string]int64{}
	for i, partition := range partitions {
		if k.isTopic && k.onCluster { // the lock keeps out no other host, so each cursor is left to its partition's owner
			k.planned[partition] = offsets[i]
		} else if err := k.makeCursor(partition, name, offsets[i]); err != nil {
			return err
		}
	}
	return nil
}

func anyHasCursor(partitions []string, name string) bool {
	return slices.ContainsFunc(partitions, func(partition string) bool {
		_, err := os.Stat(filepath.Join(partition, "cursors", name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// topicPass is how one pass over the partitions went.
type topicPass struct {
	more      bool     // --max has left some records
	taken     []string // the partitions that another consumer was working on
	elsewhere []string // those that the group has given to another member
	undecided bool     // the group was rebalancing
}

// runPartitions makes one run for each of the partitions that no other consumer has, until one fails.
func (k *consumer) runPartitions(ctx context.Context, partitions []string, cursor string) (pass topicPass, err error) {
	if k.member != nil {
		return k.runShare(ctx, partitions, cursor)
	}
	for _, dir := range partitions {
		if ctx.Err() != nil {
			break
		}
		err := k.runPartition(ctx, dir, cursor, &pass)
		if _, missing := os.Stat(dir); err != nil && !errors.Is(missing, fs.ErrNotExist) {
			return pass, err
		}
	}
	return pass, nil
}

func (k *consumer) runPartition(ctx context.Context, dir, cursor string, pass *topicPass) (err error) {
	part := *k
	part.dir = dir
	if part.cursor, err = part.lockCursor(ctx, cursor, 0); errors.Is(err, errLocked) {
		pass.taken = append(pass.taken, dir)
		return nil
	} else if err != nil {
		return err
	}
	defer part.cursor.close()
	more, err := part.run(ctx)
	pass.more = pass.more || more
	return err
}

// runTopic leaves a partition to another consumer, if that still has it lockPatience after the last run.
func (k *consumer) runTopic(ctx context.Context, cursor string) error {
	partitions, err := partitionsOf(k.dir)
	if err == nil {
		err = k.joinGroup(cursor)
	}
	for deadline := (time.Time{}); err == nil; {
		var pass topicPass
		pass, err = k.runPartitions(ctx, partitions, cursor)
		left := slices.Concat(pass.taken, pass.elsewhere)
		if deadline.IsZero() || pass.undecided || len(left) < len(partitions) {
			deadline = time.Now().Add(lockPatience)
		}
		if partitions = left; len(partitions) == 0 || time.Now().After(deadline) || !pause(ctx, retryPause) {
			break
		}
	}
	if err == nil && ctx.Err() != nil {
		return errors.New("stopped by a signal, perhaps before the last partition")
	}
	return err
}

func (k *consumer) followTopic(ctx context.Context, cursor string) error {
	wasKeptOut := false
	return k.follow(ctx, cursor, func() (bool, error) {
		partitions, err := partitionsOf(k.dir)
		if err != nil {
			return false, err
		}
		pass, err := k.runPartitions(ctx, partitions, cursor)
		isKeptOut := errors.Is(err, errGroupIsLive)
		if isKeptOut && !wasKeptOut {
			fmt.Fprintf(k.warnings, "topicfs: waiting for Kafka's clients to leave group %s\n", cursor)
		}
		if wasKeptOut = isKeptOut; isKeptOut {
			err = nil
		}
		mustLookAgain := len(pass.taken) > 0 || pass.undecided || isKeptOut // whoever has them may die, and nothing would tell
		if mustLookAgain && !pass.more && err == nil {
			pause(ctx, retryPause)
		}
		return pass.more || mustLookAgain, err
	})
}
