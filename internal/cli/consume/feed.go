package consume

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	feedBuffer = 256 << 10
	// signalPatience is how long standard output gets to take the rest after a signal.
	signalPatience = time.Second
)

var errNotTaken = errors.New("the reader stopped before the last record")

// feed hands one run's records over, and returns nil only if all of them were taken.
func (c *Consumer) feed(ctx context.Context, file *os.File, offsets runRange) error {
	records := bufio.NewReaderSize(file, feedBuffer)
	_, err := records.Peek(1)
	switch {
	case errors.Is(err, io.EOF): // Compaction and transactions can leave a range of offsets with no record.
		return nil
	case err != nil:
		return err
	case len(c.opts.Command) > 0:
		return c.feedCommand(ctx, records, offsets)
	}
	return c.feedOutput(ctx, records)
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

func (c *Consumer) feedCommand(ctx context.Context, records io.Reader, offsets runRange) error {
	argv := c.opts.Command
	input, pipe, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pipe.Close()
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin = input
	command.Stdout = c.opts.Stdout
	command.Stderr = c.opts.Stderr
	command.Env = append(os.Environ(), fmt.Sprint("TOPICFS_FROM=", offsets.from), fmt.Sprint("TOPICFS_TO=", offsets.to), "TOPICFS_PARTITION="+offsets.partition)
	// If this process dies, the cursor's lock is free. The command must die too, or it
	// would work on the same records as the next consume.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = command.Start()
	_ = input.Close()
	if err != nil {
		return fmt.Errorf("cannot run the command: %w", err)
	}
	terminate := func() { _ = command.Process.Signal(syscall.SIGTERM) }
	defer context.AfterFunc(ctx, terminate)()

	running, exited := context.WithCancel(context.Background())
	filled := make(chan error, 1)
	go func() {
		err := fillPipe(running, pipe, records)
		if err != nil && !errors.Is(err, errNotTaken) {
			terminate() // Otherwise the command would take the end of its input for the end of the records.
		}
		_ = pipe.Close()
		filled <- err
	}()
	exitErr := command.Wait()
	exited()
	_ = pipe.SetWriteDeadline(time.Now()) // A child of the command may keep the pipe open, and block the filling.
	switch err := <-filled; {
	case err != nil && !errors.Is(err, errNotTaken):
		return err
	case exitErr != nil:
		return fmt.Errorf("%q failed: %w", argv[0], exitErr)
	case err != nil:
		return fmt.Errorf("%q exited without reading all of its input", argv[0])
	}
	return nil
}

// fillPipe returns once the pipe's reader has taken every record. It holds the last byte
// back until the pipe is empty. A reader such as head -1 reads more than it uses, so an
// empty pipe proves nothing, but it will not come back for that byte.
func fillPipe(ctx context.Context, pipe *os.File, records io.Reader) error {
	buffer := make([]byte, feedBuffer)
	for held := 0; ; held = 1 {
		n, err := io.ReadAtLeast(records, buffer[held:], 1)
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
