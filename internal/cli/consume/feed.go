package consume

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	feedBuffer = 512 << 10
	// signalPatience is how long standard output gets to take the rest after a signal.
	signalPatience = time.Second
)

var errNotTaken = errors.New("the reader stopped before the last record")

// feed hands one run's records over, and returns nil only if all of them were taken. The output goes to held,
// or to standard output if that is nil. Compaction and transactions can leave a range with no record.
func (c *Consumer) feed(ctx context.Context, r runRange, held *spool) (hasRecords bool, _ error) {
	// The daemon renders a regular file ahead of its reader, so that is faster than a stream. Compaction can
	// end it under a slow command, and then the run is made again, which does no harm to output that is held.
	if held != nil && r.isLong() && c.opts.Format.Size != nil {
		before := held.size
		hasRecords, err := c.feedFile(ctx, r.path(c.opts.Format), r, held)
		if !errors.Is(err, syscall.ESTALE) {
			return hasRecords, err
		}
		held.cutBack(before)
	}
	return c.feedFile(ctx, r.streamPath(c.opts.Format), r, held)
}

func (c *Consumer) feedFile(ctx context.Context, path string, r runRange, held *spool) (hasRecords bool, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	records := bufio.NewReader(file) // Its buffer is small, so large reads go past it without a copy.
	_, err = records.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		return false, nil
	case err != nil:
		return false, err
	case len(c.opts.Command) > 0:
		return true, c.feedCommand(ctx, records, r, held)
	case held != nil:
		return true, held.take(records)
	}
	return true, c.feedOutput(ctx, records)
}

func (c *Consumer) feedOutput(ctx context.Context, records io.Reader) error {
	done := make(chan error, 1)
	go func() { done <- writeOutput(c.opts.Stdout, records) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(signalPatience):
		return errors.New("a signal came before the last record")
	}
}

func writeOutput(out io.Writer, records io.Reader) error {
	file, _ := out.(*os.File)
	info, statErr := file.Stat()
	if statErr == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return fillPipe(context.Background(), file, records)
	}
	_, err := io.Copy(out, records)
	if err == nil && statErr == nil && info.Mode().IsRegular() {
		return file.Sync() // After a power cut, the cursor must not be ahead of the output.
	}
	return err
}

// fillPipe returns once the pipe's reader has taken every record. It holds the last byte
// back until the pipe is empty. A reader such as head -1 reads more than it uses, so an
// empty pipe proves nothing, but it will not come back for that byte.
func fillPipe(ctx context.Context, pipe *os.File, records io.Reader) error {
	buffer := make([]byte, 1+feedBuffer)
	for held := 0; ; held = 1 {
		n, err := io.ReadAtLeast(records, buffer[held:][:feedBuffer], 1) // The daemon serves whole blocks fastest.
		if errors.Is(err, io.EOF) {
			if err := awaitEmpty(ctx, pipe); err != nil {
				return err
			}
			if err := writePipe(pipe, buffer[:held]); err != nil {
				return err
			}
			return awaitEmpty(ctx, pipe)
		}
		if err != nil {
			return err
		}
		last := held + n - 1
		if err := writePipe(pipe, buffer[:last]); err != nil {
			return err
		}
		buffer[0] = buffer[last]
	}
}

func writePipe(pipe *os.File, p []byte) error {
	_, err := pipe.Write(p)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, os.ErrDeadlineExceeded) {
		return errNotTaken
	}
	return err
}

// awaitEmpty waits until the reader has emptied the pipe. It polls, as there is no event for that.
func awaitEmpty(ctx context.Context, pipe *os.File) error {
	conn, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	for delay := 50 * time.Microsecond; ; delay = min(2*delay, 20*time.Millisecond) {
		var unread int
		var askErr error
		abandoned := ctx.Err() != nil
		err := conn.Control(func(fd uintptr) {
			broken, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0)
			abandoned = abandoned || broken > 0
			unread, askErr = unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		})
		if err := errors.Join(err, askErr); err != nil {
			return err
		}
		if unread == 0 {
			return nil
		}
		if abandoned {
			return errNotTaken
		}
		pause(ctx, delay)
	}
}
