package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/fault"
)

// lockPatience is how long consume waits for a cursor's lock. It is short, so that runs
// behind a stuck one do not pile up.
const lockPatience = 2 * time.Second

// lockedCursor is a cursor that no other consume can use.
type lockedCursor struct{ file *os.File }

func lockCursor(ctx context.Context, partition, name string, patience time.Duration) (*lockedCursor, error) {
	path := filepath.Join(partition, "cursors", name)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot use cursor %s: %w; it takes the rights to read log and to write in cursors/", path, errors.Unwrap(err))
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := awaitLock(ctx, file, unix.LOCK_EX); err != nil {
		_ = file.Close()
		return nil, fault.New(syscall.EBUSY, "cannot lock cursor %s: %w; another consumer has it, so try again when that has finished", path, err)
	}
	return &lockedCursor{file}, nil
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

// save moves the cursor. It opens the file anew, since an open file keeps failing once it
// has refused a value. Going through /proc reaches the cursor that is locked, even if it
// was removed and another was made under its name.
func (c *lockedCursor) save(offset int64) error {
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", c.file.Fd()), os.O_WRONLY, 0)
	if err == nil {
		_, err = fmt.Fprintln(file, offset)
		_ = file.Close() // the write has made it durable
	}
	if err != nil {
		return fmt.Errorf("cannot move cursor %s to %d: %w; see the mount's .errors", c.path(), offset, errors.Unwrap(err))
	}
	return nil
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
