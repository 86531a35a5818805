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

	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
)

// runRange is the records of one run.
type runRange struct {
	partition string
	from, to  int64
}

// run feeds a partition's new records once, and reports whether --max has left some.
func (c *Consumer) run(ctx context.Context, cursor *lockedCursor) (more bool, err error) {
	for {
		from, err := cursor.offset()
		if err != nil {
			return false, err
		}
		more, err := c.runFrom(ctx, cursor, from)
		if !errors.Is(err, syscall.ERANGE) && !errors.Is(err, syscall.ESTALE) {
			return more, err
		}
		start, startErr := ReadOffset(filepath.Join(cursor.dir, "start"))
		if startErr != nil || start <= from {
			return false, err
		}
		gap := fmt.Sprintf("cursor %s was overtaken: offsets %d to %d were deleted before they were consumed", cursor.path(), from, start-1)
		if !c.opts.SkipGaps {
			return false, fault.New(syscall.ERANGE, "%s; use --on-gap start to go on without them", gap)
		}
		err = cursor.save(start)
		if errors.Is(err, syscall.ERANGE) { // The start has moved again.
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
		if err := cursor.save(from); err != nil {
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
	file, err := openRange(cursor.dir, from, to, c.opts.Format)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if err := c.feed(ctx, file, runRange{filepath.Base(cursor.dir), from, to}); err != nil {
		return false, fmt.Errorf("%w; cursor %s stays at %d", err, cursor.path(), from)
	}
	return to < end, cursor.save(to)
}

// openRange opens a range as a .follow stream. Unlike a regular file, a stream need not have
// its size worked out first, and stays readable when compaction rewrites its records.
func openRange(dir string, from, to int64, f *format.Format) (*os.File, error) {
	suffix := ".follow"
	if f != format.Text {
		suffix = "." + f.Name + suffix
	}
	return os.Open(filepath.Join(dir, fmt.Sprintf("@%d..%d%s", from, to, suffix)))
}

// limit returns the offset of the first record that --max leaves out, or end.
// It counts records, since offsets may have gaps.
func (c *Consumer) limit(dir string, from, end int64) (int64, error) {
	if c.opts.Max == 0 || end-from <= c.opts.Max {
		return end, nil
	}
	file, err := openRange(dir, from, end, format.JSONL)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	offset, err := offsetAfterLines(bufio.NewReaderSize(file, 64<<10), c.opts.Max)
	if errors.Is(err, io.EOF) {
		return end, nil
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
