package consume

import (
	"bufio"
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

	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
)

const (
	firstRetryPause   = 100 * time.Millisecond
	longestRetryPause = 10 * time.Second
)

// runRange is the records of one run.
type runRange struct {
	dir      string // the partition
	from, to int64
}

// run feeds a partition's new records once, and reports whether --max has left some.
func (c *Consumer) run(ctx context.Context, cursor *lockedCursor) (more bool, err error) {
	for {
		from, err := cursor.offset()
		if err != nil {
			return false, err
		}
		more, err := c.runFrom(ctx, cursor, from)
		if errors.Is(err, errMoved) || errors.Is(err, errReassigned) {
			c.warn("%v", err)
			if errors.Is(err, errMoved) && ctx.Err() == nil {
				continue
			}
			return false, nil
		}
		if !errors.Is(err, syscall.ERANGE) && !errors.Is(err, syscall.ESTALE) {
			return more, err
		}
		start, startErr := ReadOffset(filepath.Join(cursor.dir, "start"))
		from, fromErr := cursor.offset() // A run that was cut into parts has moved it.
		if startErr != nil || fromErr != nil || start <= from {
			return false, err
		}
		gap := fmt.Sprintf("cursor %s was overtaken: offsets %d to %d were deleted before they were consumed", cursor.path(), from, start-1)
		if !c.opts.SkipGaps {
			return false, fault.New(syscall.ERANGE, "%s; use --on-gap start to go on without them", gap)
		}
		err = c.move(ctx, cursor, from, start)
		if errors.Is(err, syscall.ERANGE) || errors.Is(err, errMoved) { // The start or the cursor has moved again.
			continue
		}
		if err != nil {
			return false, err
		}
		c.warn("%s; going on from %d", gap, start)
	}
}

func (c *Consumer) runFrom(ctx context.Context, cursor *lockedCursor, from int64) (more bool, err error) {
	// A cluster refuses to save the cursor while its group has members, and that must show before any record
	// is fed. Saving also keeps the cluster from forgetting the cursor of an idle partition.
	if c.onCluster && c.member == nil {
		if err := c.move(ctx, cursor, from, from); err != nil {
			return false, err
		}
	}
	end, err := ReadOffset(filepath.Join(cursor.dir, "end"))
	if err != nil || from == end {
		return false, err
	}
	to, err := c.limit(cursor.dir, from, end)
	if err != nil {
		return false, err
	}
	whole := runRange{cursor.dir, from, to}
	if c.spool != nil {
		return to < end, c.runHeld(ctx, cursor, whole, end)
	}
	err = c.retry(ctx, firstRetryPause, func() error {
		_, err := c.feed(ctx, whole, nil)
		return err
	})
	if err != nil {
		return false, cursor.staysAt(from, err)
	}
	return to < end, cursor.save(to)
}

// move moves the cursor past no output. A stage does even that in a transaction, which fails if the cursor has
// moved. A plain save could undo a commit that was still under way when the cursor was read, and repeat its output.
func (c *Consumer) move(ctx context.Context, cursor *lockedCursor, from, to int64) error {
	if c.spool == nil {
		return cursor.save(to)
	}
	return c.commit(ctx, cursor, from, to, nil)
}

// retry calls attempt again after each failure of the command, up to --retries times. The pauses between them double.
func (c *Consumer) retry(ctx context.Context, delay time.Duration, attempt func() error) error {
	for left := c.opts.Retries; ; left-- {
		err := attempt()
		if _, failed := errors.AsType[*failure](err); !failed || left == 0 || ctx.Err() != nil {
			return err
		}
		c.warn("%v; trying again", err)
		if !pause(ctx, delay) {
			return err
		}
		delay = min(2*delay, longestRetryPause)
	}
}

// isLong reports whether the speed of moving the records matters more than the cost of starting.
func (r runRange) isLong() bool { return r.to-r.from >= 10_000 }

// path returns the name of the range as a regular file.
func (r runRange) path(f *format.Format) string {
	suffix := ""
	if f != format.Text {
		suffix = "." + f.Name
	}
	return filepath.Join(r.dir, fmt.Sprintf("@%d..%d%s", r.from, r.to, suffix))
}

// streamPath returns the name of the range as a .follow stream. Unlike a regular file, a stream need not have
// its size worked out first, and stays readable when compaction rewrites its records.
func (r runRange) streamPath(f *format.Format) string { return r.path(f) + ".follow" }

// limit returns the offset of the first record that --max leaves out, or end.
// It counts records, since offsets may have gaps.
func (c *Consumer) limit(dir string, from, end int64) (int64, error) {
	if c.opts.Max == 0 || end-from <= c.opts.Max {
		return end, nil
	}
	return offsetAfter(runRange{dir, from, end}, c.opts.Max)
}

// offsetAfter skips some records of a range, and returns the offset of the next, or the range's end if it has no more.
func offsetAfter(r runRange, count int64) (int64, error) {
	if r.from >= r.to {
		return r.to, nil
	}
	file, err := os.Open(r.streamPath(format.JSONL))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	offset, err := offsetAfterLines(bufio.NewReaderSize(file, 64<<10), count)
	if errors.Is(err, io.EOF) {
		return r.to, nil
	}
	return offset, err
}

// offsetAfterLines skips some lines of jsonl, and returns the offset that the next one begins with.
func offsetAfterLines(jsonl *bufio.Reader, count int64) (int64, error) {
	for count > 0 {
		_, err := jsonl.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return 0, err
		}
		count--
	}
	field, err := jsonl.ReadString(',')
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimPrefix(strings.TrimSuffix(field, ","), `{"offset":`), 10, 64)
}
