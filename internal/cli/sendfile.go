package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
)

// sendStep is how many bytes have their CRCs checked at a time. It is small enough that
// they are still cached when they are sent.
const sendStep = 4 << 20

// sendBatches sends each run of sound batches as a view of its own.
func (d *dump) sendBatches(ctx context.Context) error {
	out := &sender{to: d.stdout}
	for from, more := d.wanted.From, true; more && from <= d.partition.End(); {
		damage, err := d.sendRun(ctx, out, from)
		if damage == nil {
			return err
		}
		d.skip(damage)
		from, more = d.pastDamage(ctx, from, false)
	}
	return nil
}

func (d *dump) sendRun(ctx context.Context, out *sender, from int64) (damage, err error) {
	view, err := view.New(ctx, d.partition, format.Batches.Name, d.rest(from))
	if err != nil {
		return nil, err
	}
	reader, err := view.Open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var size int64
	if d.progress.wanted {
		size, _ = view.Size(ctx) // the reads below report any error
	}
	for position := int64(0); ; {
		n, readErr, err := out.sendNext(ctx, reader, position)
		switch {
		case err != nil:
			return nil, err
		case errors.Is(readErr, io.EOF):
			return nil, nil
		case errors.Is(readErr, syscall.EIO):
			return readErr, nil
		case readErr != nil:
			return nil, readErr
		}
		position += int64(n)
		d.progress.set(position, size)
	}
}

// sender moves extents to an output, inside the kernel if it can.
type sender struct {
	to     io.Writer
	buffer []byte // set once sendfile has been refused
}

// sendNext sends some of a view's bytes from a position on, and returns how many.
func (s *sender) sendNext(ctx context.Context, reader *view.Reader, position int64) (n int, readErr, sendErr error) {
	extent, err := reader.Extent(ctx, position, sendStep)
	if errors.Is(err, segment.ErrScattered) {
		batches := make([]byte, outputBufferSize)
		n, readErr = reader.ReadAt(ctx, batches, position)
		_, err := s.to.Write(batches[:n])
		return n, readErr, writeError(err)
	} else if err != nil {
		return 0, err, nil
	}
	defer extent.Release()
	return extent.Size, nil, s.send(int(extent.Fd), extent.Position, extent.Size)
}

func (s *sender) send(source int, position int64, size int) error {
	for end := position + int64(size); position < end; {
		n, err := s.sendSome(source, position, int(end-position))
		if err != nil {
			return err
		}
		if n == 0 {
			return fault.New(syscall.EIO, "a segment was cut short while it was being sent; run the command again")
		}
		position += int64(n)
	}
	return nil
}

func (s *sender) sendSome(source int, position int64, size int) (n int, err error) {
	if file, ok := s.to.(*os.File); ok && s.buffer == nil {
		err = withDescriptor(file, func(fd int) error {
			n, err = sendfile(fd, source, position, size)
			return err
		})
		// A file opened with O_APPEND refuses it, as do some devices.
		if !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
			return n, writeError(err)
		}
	}
	if s.buffer == nil {
		s.buffer = make([]byte, outputBufferSize)
	}
	if n, err = unix.Pread(source, s.buffer[:min(size, len(s.buffer))], position); err != nil {
		return 0, fault.New(syscall.EIO, "cannot read a segment: %v; run `topicfs verify` on it", err)
	}
	n, err = s.to.Write(s.buffer[:n])
	return n, writeError(err)
}

// sendfile is the system call, but waits for room if the output is non-blocking.
func sendfile(out, source int, position int64, size int) (int, error) {
	for {
		n, err := unix.Sendfile(out, source, &position, size)
		if errors.Is(err, syscall.EAGAIN) {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(out), Events: unix.POLLOUT}}, -1) // the next Sendfile reports any error
		} else if !errors.Is(err, syscall.EINTR) {
			return n, err
		}
	}
}
