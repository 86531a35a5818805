package cli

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

// joinGroup does nothing but for a cluster's topic.
func (k *consumer) joinGroup(cursor string) error {
	if !k.isTopic || !k.onCluster {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(k.dir, name.MemberPrefix+cursor), os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("cannot join group %s: %w; see the mount's .errors", cursor, errors.Unwrap(err))
	}
	k.member = &member{file}
	return nil
}

func (m *member) tell(words ...any) error {
	_, err := fmt.Fprintln(m.file, words...)
	return err
}

// leave returns once the group knows, so that the next command finds it without this member.
func (m *member) leave() {
	if m != nil {
		_ = m.tell("leave") // if that fails, the session times out
		_ = m.file.Close()
	}
}

// share returns the names of the member's partitions. settled is false while the group is deciding.
func (m *member) share() (partitions []string, settled bool, err error) {
	// One call reads it all, since a second could see a later share.
	text, n := make([]byte, feedBuffer), 0
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		n, err = unix.Pread(int(m.file.Fd()), text, 0)
	}
	if err != nil {
		return nil, false, fmt.Errorf("cannot be a member of the group, through %s: %w; see the mount's .errors", m.file.Name(), err)
	}
	return strings.Fields(string(text[:n])), n > 0, nil
}

// whileHolding calls run if the partition is the member's, and keeps it so until run returns.
func (m *member) whileHolding(partition string, run func() error) (ours bool, err error) {
	if err := m.tell("hold", partition); err != nil {
		return false, err
	}
	share, _, err := m.share()
	if ours = slices.Contains(share, partition); ours {
		err = run()
	}
	return ours, errors.Join(err, m.tell("release"))
}

// watch calls changed whenever the share may have changed, until ctx ends.
func (m *member) watch(ctx context.Context, changed func()) {
	var before []string
	for pause(ctx, retryPause) {
		now, _, err := m.share()
		if err != nil || !slices.Equal(now, before) {
			changed()
		}
		before = now
	}
}

// runShare is runPartitions for a member.
func (k *consumer) runShare(ctx context.Context, partitions []string, cursor string) (pass topicPass, err error) {
	share, settled, err := k.member.share()
	if pass.undecided = !settled; err != nil {
		return pass, err
	}
	var own []string
	for _, dir := range partitions {
		if slices.Contains(share, filepath.Base(dir)) {
			own = append(own, dir)
		} else {
			pass.elsewhere = append(pass.elsewhere, dir)
		}
	}
	// The planned cursors come before any run, since a member that joins later would make them at the start.
	for _, dir := range own {
		if offset, isPlanned := k.planned[dir]; isPlanned && err == nil && ctx.Err() == nil {
			_, err = k.member.whileHolding(filepath.Base(dir), func() error {
				if delete(k.planned, dir); anyHasCursor([]string{dir}, cursor) {
					return nil
				}
				return k.makeCursor(dir, cursor, offset)
			})
		}
	}
	for _, dir := range own {
		ours := false
		if _, isPlanned := k.planned[dir]; !isPlanned && err == nil && ctx.Err() == nil {
			ours, err = k.member.whileHolding(filepath.Base(dir), func() error { return k.runPartition(ctx, dir, cursor, &pass) })
		}
		if !ours {
			pass.elsewhere, pass.undecided = append(pass.elsewhere, dir), true
		}
	}
	return pass, err
}
