package consume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/syntax/name"
)

// member is this process's place in a cluster's consumer group, which says what partitions it may consume.
type member struct{ file *os.File }

func (c *Consumer) memberPath() string { return filepath.Join(c.dir, name.MemberPrefix+c.opts.Cursor) }

// joinGroup joins the consumer group, if the directory is a cluster's topic.
func (c *Consumer) joinGroup() error {
	if !c.isTopic || !c.onCluster {
		return nil
	}
	file, err := os.OpenFile(c.memberPath(), os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("cannot join group %s: %w; see the mount's .errors", c.opts.Cursor, errors.Unwrap(err))
	}
	c.member = &member{file}
	return nil
}

// leaveGroup returns once the group knows, so that the user's next command does not find this member in it.
func (c *Consumer) leaveGroup() {
	if c.member != nil {
		_ = c.member.tell("leave") // If that fails, the member's session times out.
		_ = c.member.file.Close()
	}
}

func (m *member) tell(words ...any) error {
	_, err := fmt.Fprintln(m.file, words...)
	return err
}

// assignment returns the numbers of the member's partitions. settled is false during a rebalance.
func (m *member) assignment() (partitions []string, settled bool, err error) {
	text := make([]byte, feedBuffer)
	for {
		// One call must read it all, because a second could see a later assignment.
		n, err := unix.Pread(int(m.file.Fd()), text, 0)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil {
			return nil, false, fmt.Errorf("cannot be a member of the group, through %s: %w; see the mount's .errors", m.file.Name(), err)
		}
		return strings.Fields(string(text[:n])), n > 0, nil
	}
}

// whileHolding calls run if the partition is assigned to the member. The group gives the partition to nobody
// else until run returns.
func (m *member) whileHolding(partition string, run func() error) (ours bool, err error) {
	if err := m.tell("hold", partition); err != nil {
		return false, err
	}
	assigned, _, err := m.assignment()
	ours = slices.Contains(assigned, partition)
	if ours {
		err = run()
	}
	return ours, errors.Join(err, m.tell("release"))
}

// hasLost reports whether the group has settled on giving a partition to another member.
func (m *member) hasLost(partition string) bool {
	assigned, settled, err := m.assignment()
	return err == nil && settled && !slices.Contains(assigned, partition)
}

// watch calls changed whenever the assignment may have changed, until ctx ends.
func (m *member) watch(ctx context.Context, changed func()) {
	var before []string
	for pause(ctx, retryPause) {
		now, _, err := m.assignment()
		if err != nil || !slices.Equal(now, before) {
			changed()
		}
		before = now
	}
}

// runAssigned makes one run for each of the partitions that the group has assigned to the member.
func (c *Consumer) runAssigned(ctx context.Context, dirs []string) (r round, err error) {
	assigned, settled, err := c.member.assignment()
	if err != nil {
		return r, err
	}
	r.rebalancing = !settled
	var own []string
	for _, dir := range dirs {
		if slices.Contains(assigned, filepath.Base(dir)) {
			own = append(own, dir)
		} else {
			r.elsewhere = append(r.elsewhere, dir)
		}
	}
	// All the planned cursors are made before any run. A member that joins during a run ignores --from, and
	// would make the missing ones at the start.
	for _, dir := range own {
		if err := c.makePlannedCursor(ctx, dir); err != nil {
			return r, err
		}
	}
	for _, dir := range own {
		ours := false
		if _, isPlanned := c.planned[dir]; !isPlanned && ctx.Err() == nil {
			ours, err = c.member.whileHolding(filepath.Base(dir), func() error { return c.runPartition(ctx, dir, &r) })
		}
		if err != nil {
			return r, err
		}
		if !ours {
			r.elsewhere = append(r.elsewhere, dir)
			r.rebalancing = true
		}
	}
	return r, nil
}

func (c *Consumer) makePlannedCursor(ctx context.Context, dir string) error {
	offset, isPlanned := c.planned[dir]
	if !isPlanned || ctx.Err() != nil {
		return nil
	}
	_, err := c.member.whileHolding(filepath.Base(dir), func() error {
		delete(c.planned, dir)
		if hasCursor(dir, c.opts.Cursor) {
			return nil
		}
		return c.makeCursor(ctx, dir, offset)
	})
	return err
}
