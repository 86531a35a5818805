package consume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
	file   *os.File
	dir    string // the partition
	name   string
	member *member // if set, the cursor moves only through this
}

// lockCursor locks a partition's cursor, and first makes it if it is missing.
func (c *Consumer) lockCursor(ctx context.Context, dir string, patience time.Duration) (*lockedCursor, error) {
	path := cursorPath(dir, c.opts.Cursor)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err := c.makeCursorAtStart(ctx, dir); err != nil {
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
		_ = file.Close()
		if errors.Is(err, syscall.EBUSY) {
			return nil, groupIsLive(path)
		}
		return nil, fault.Of(errLocked, "cannot lock cursor %s: %w; another consumer has it, so try again when that has finished", path, err)
	}
	return &lockedCursor{file: file, dir: dir, name: c.opts.Cursor, member: c.member}, nil
}

func cursorPath(dir, name string) string { return filepath.Join(dir, "cursors", name) }

func hasCursor(dir, name string) bool {
	_, err := os.Stat(cursorPath(dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

func anyHasCursor(dirs []string, name string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return hasCursor(dir, name) })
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

// makeCursors makes the cursor at --from in each partition, unless any of them has it already. So a partition
// that is added later is consumed from its start. A lock on the first partition's cursors/ keeps other consumers
// waiting until all the cursors are made, which is why a consumer with no --from calls this too.
func (c *Consumer) makeCursors(ctx context.Context, dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	lock, err := os.Open(filepath.Join(dirs[0], "cursors"))
	if err != nil {
		return err
	}
	defer lock.Close()
	mode := unix.LOCK_EX
	if c.opts.From == "" {
		mode = unix.LOCK_SH
	}
	if err := awaitLock(ctx, lock, mode); err != nil {
		return fmt.Errorf("cannot lock %s: %w", lock.Name(), err)
	}
	if c.opts.From == "" || anyHasCursor(dirs, c.opts.Cursor) {
		return nil
	}
	offsets, err := resolveInEach(dirs, c.opts.From)
	if err != nil {
		return err
	}
	if c.isTopic && c.onCluster {
		// The lock keeps out no other host, so each cursor is left to the member that gets its partition.
		c.planned = offsets
		return nil
	}
	for _, dir := range dirs {
		if err := c.makeCursor(ctx, dir, offsets[dir]); err != nil {
			return err
		}
	}
	return nil
}

// resolveInEach returns a point's offset in each partition. If the point is a cursor that only some of
// them have, it means the start in the others.
func resolveInEach(dirs []string, point string) (map[string]int64, error) {
	other, isCursor := strings.CutPrefix(point, "cursor=")
	someHaveIt := isCursor && anyHasCursor(dirs, other)
	offsets := map[string]int64{}
	for _, dir := range dirs {
		from := point
		if someHaveIt && !hasCursor(dir, other) {
			from = "start"
		}
		offset, err := ReadOffset(filepath.Join(dir, "@"+from+".offset"))
		if err != nil {
			return nil, fmt.Errorf("cannot find --from %s in %s: %w; see the mount's .errors", point, dir, errors.Unwrap(err))
		}
		offsets[dir] = offset
	}
	return offsets, nil
}

func (c *Consumer) makeCursorAtStart(ctx context.Context, dir string) error {
	path := cursorPath(dir, c.opts.Cursor)
	start, err := ReadOffset(filepath.Join(dir, "start"))
	if err != nil {
		return unusable(path, err)
	}
	if c.member != nil || c.isClusterStage() {
		return c.makeCursor(ctx, dir, start)
	}
	// A new cursor is at the start already. Writing to it could undo another consumer's move.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case errors.Is(err, syscall.EBUSY) && !c.onCluster:
		return groupIsLive(path)
	case err != nil:
		return unusable(path, err)
	}
	c.announceCursor(path, start)
	return file.Close()
}

func (c *Consumer) makeCursor(ctx context.Context, dir string, offset int64) (err error) {
	path := cursorPath(dir, c.opts.Cursor)
	switch {
	case c.member != nil:
		err = c.member.tell("save", filepath.Base(dir), offset)
	case c.isClusterStage():
		return c.makeCursorUnlessMade(ctx, dir, offset)
	default:
		err = os.WriteFile(path, fmt.Appendln(nil, offset), 0o666)
	}
	if err != nil {
		return unusable(path, err)
	}
	c.announceCursor(path, offset)
	return nil
}

func (c *Consumer) isClusterStage() bool { return c.onCluster && c.spool != nil }

// makeCursorUnlessMade uses a transaction. No lock keeps another host from making the cursor and committing a run
// meanwhile, and a plain save would undo that.
func (c *Consumer) makeCursorUnlessMade(ctx context.Context, dir string, offset int64) error {
	cursor := &lockedCursor{dir: dir, name: c.opts.Cursor}
	return c.transact(ctx, cursor, func(commands io.Writer) error {
		_, err := fmt.Fprintln(commands, "commit", offset, offset)
		if errors.Is(err, syscall.EEXIST) {
			return nil
		}
		if err == nil {
			c.announceCursor(cursor.path(), offset)
		}
		return c.explain(err, "cannot make cursor "+cursor.path())
	})
}

// announceCursor tells the user of a new cursor. It may stand in for one that was lost, and then records are
// about to be repeated.
func (c *Consumer) announceCursor(path string, offset int64) {
	hint := ""
	if c.onCluster {
		hint = "; a cluster lets a cursor expire, by default after 7 days without use"
	}
	c.warn("cursor %s did not exist, so it starts at offset %d%s", path, offset, hint)
}

// awaitLock is flock, given up when ctx ends.
func awaitLock(ctx context.Context, file *os.File, mode int) error {
	for {
		err := unix.Flock(int(file.Fd()), mode|unix.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) || !pause(ctx, 20*time.Millisecond) {
			return err
		}
	}
}

// pause sleeps for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (c *lockedCursor) path() string { return cursorPath(c.dir, c.name) }
func (c *lockedCursor) close()       { _ = c.file.Close() }

// staysAt adds to the error of a run where that leaves the cursor.
func (c *lockedCursor) staysAt(offset int64, err error) error {
	return fmt.Errorf("%w; cursor %s stays at %d", err, c.path(), offset)
}

func (c *lockedCursor) offset() (int64, error) {
	text, err := io.ReadAll(io.NewSectionReader(c.file, 0, 32))
	if err != nil {
		return 0, err
	}
	return parseOffset(text)
}

// isReplaced reports whether the name shows another offset than the open file, which keeps its last one once it is removed.
func (c *lockedCursor) isReplaced() bool {
	named, namedErr := ReadOffset(c.path())
	own, ownErr := c.offset()
	return namedErr == nil && ownErr == nil && named != own
}

func (c *lockedCursor) save(offset int64) (err error) {
	if c.member != nil {
		err = c.member.tell("save", filepath.Base(c.dir), offset)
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
		_ = file.Close() // The write has already put the offset on the disk.
	}
	return err
}

// ReadOffset reads a file of a mount that holds one offset, such as end or a cursor.
func ReadOffset(path string) (int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return parseOffset(text)
}

func parseOffset(text []byte) (int64, error) {
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}
