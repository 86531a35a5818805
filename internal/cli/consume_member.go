package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/name"
)

// member is this process's place in a cluster's consumer group, which says what partitions it may consume.
type member struct{ file *os.File }

// joinGroup returns nil if the topic is not a cluster's.
func joinGroup(topic, cursor string) (*member, error) {
	file, err := os.OpenFile(filepath.Join(topic, name.MemberPrefix+cursor), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot join group %s: %w; see the mount's .errors", cursor, errors.Unwrap(err))
	}
	return &member{file}, nil
}

func (m *member) tell(words ...any) error {
	_, err := fmt.Fprintln(m.file, words...)
	return err
}

// leave returns once the group knows, so that the next command finds it without this member.
func (m *member) leave() {
	_ = m.tell("leave") // if that fails, the session times out
	_ = m.file.Close()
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

// awaitShare returns none if ctx ends first.
func (m *member) awaitShare(ctx context.Context) ([]string, error) {
	for {
		if partitions, settled, err := m.share(); settled || err != nil || !pause(ctx, 20*time.Millisecond) {
			return partitions, err
		}
	}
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
