package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// lockPatience is how long consume waits for a cursor's lock. It is short, so that runs
// behind a stuck one do not pile up.
const lockPatience = 2 * time.Second

// lockedCursor is a cursor that no other consume can use.
type lockedCursor struct {
	file      *os.File
	partition string  // its number
	member    *member // if set, the cursor moves only through this
}

// lockCursor makes the cursor in k.dir if need be, and locks it.
func (k *consumer) lockCursor(ctx context.Context, name string, patience time.Duration) (*lockedCursor, error) {
	path := filepath.Join(k.dir, "cursors", name)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err := k.makeCursorAtStart(name); err != nil {
			return nil, err
		}
		file, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	if err != nil {
		return nil, unusable(path, err)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := awaitLock(ctx, file, unix.LOCK_EX); err != nil {
		if _ = file.Close(); errors.Is(err, syscall.EBUSY) {
			return nil, groupIsLive(path)
		}
		return nil, fault.Of(errLocked, "cannot lock cursor %s: %w; another consumer has it, so try again when that has finished", path, err)
	}
	return &lockedCursor{file, filepath.Base(k.dir), k.member}, nil
}

var (
	errLocked      = fault.New(syscall.EBUSY, "the cursor is locked")
	errGroupIsLive = fault.New(syscall.EBUSY, "a consumer group has the cursor")
)

func groupIsLive(path string) error {
	return fault.Of(errGroupIsLive, "cannot use cursor %s: Kafka's clients are in a group of that name; stop them, or use another name", path)
}

func unusable(path string, err error) error {
	advice := "see the mount's .errors"
	if errors.Is(err, fs.ErrPermission) {
		advice = "it takes the rights to read log and to write in cursors/"
	}
	return fmt.Errorf("cannot use cursor %s: %w; %s", path, errors.Unwrap(err), advice)
}

func (k *consumer) makeCursorAtStart(name string) error {
	path := filepath.Join(k.dir, "cursors", name)
	start, err := readOffset(filepath.Join(k.dir, "start"))
	if err == nil && k.member != nil {
		return k.makeCursor(k.dir, name, start)
	}
	// It is not written to, since another consumer may have made and moved it by now.
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if err == nil {
		k.announceCursor(path, start)
		return file.Close()
	} else if errors.Is(err, fs.ErrExist) {
		return nil
	} else if errors.Is(err, syscall.EBUSY) && !k.onCluster {
		return groupIsLive(path)
	}
	return unusable(path, err)
}

func (k *consumer) makeCursor(partition, name string, offset int64) (err error) {
	path := filepath.Join(partition, "cursors", name)
	if k.member != nil {
		err = k.member.tell("save", filepath.Base(partition), offset)
	} else {
		err = os.WriteFile(path, fmt.Appendln(nil, offset), 0o666)
	}
	if err != nil {
		return unusable(path, err)
	}
	k.announceCursor(path, offset)
	return nil
}

// announceCursor tells of a new cursor, since a lost one looks just the same.
func (k *consumer) announceCursor(path string, offset int64) {
	hint := ""
	if k.onCluster {
		hint = "; a cluster lets a cursor expire, by default after 7 days without use"
	}
	fmt.Fprintf(k.warnings, "topicfs: cursor %s did not exist, so it starts at offset %d%s\n", path, offset, hint)
}

// awaitLock is flock, given up when ctx ends.
func awaitLock(ctx context.Context, file *os.File, mode int) error {
	for {
		if err := unix.Flock(int(file.Fd()), mode|unix.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) || !pause(ctx, 20*time.Millisecond) {
			return err
		}
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (c *lockedCursor) path() string { return c.file.Name() }
func (c *lockedCursor) close()       { _ = c.file.Close() }

func (c *lockedCursor) offset() (int64, error) {
	text, err := io.ReadAll(io.NewSectionReader(c.file, 0, 32))
	if err != nil {
		return 0, err
	}
	return parseOffset(text)
}

func (c *lockedCursor) save(offset int64) (err error) {
	if c.member != nil {
		err = c.member.tell("save", c.partition, offset)
	} else {
		err = c.write(offset)
	}
	if err != nil {
		return fmt.Errorf("cannot move cursor %s to %d: %w; see the mount's .errors", c.path(), offset, errors.Unwrap(err))
	}
	return nil
}

// write opens the file anew, since an open file keeps failing once it has refused a value. Going through
// /proc reaches the cursor that is locked, even if it was removed and another was made under its name.
func (c *lockedCursor) write(offset int64) error {
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", c.file.Fd()), os.O_WRONLY, 0)
	if err == nil {
		_, err = fmt.Fprintln(file, offset)
		_ = file.Close() // the write has made it durable
	}
	return err
}

func readOffset(path string) (int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return parseOffset(text)
}

func parseOffset(text []byte) (int64, error) {
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}
