package dump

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
	"topicfs/internal/sys/vfs"
)

// sendStep is how many bytes have their CRCs checked at a time. It is small enough that
// they are still cached when they are sent.
const sendStep = 4 << 20

// sendBatches prints the stored batches. A view ends at damage, so each run of sound batches gets a view of
// its own.
func (d *printer) sendBatches(ctx context.Context) error {
	out := &sender{to: d.stdout}
	from, more := d.wanted.From, true
	for more && from <= d.log.End() {
		damage, err := d.sendRun(ctx, out, from)
		if packed, ok := errors.AsType[packedMeanwhile](err); ok {
			from = packed.from
			continue
		}
		if damage == nil {
			return err
		}
		d.skip(damage)
		from, more = d.pastDamage(ctx, from, false)
	}
	return nil
}

func (d *printer) sendRun(ctx context.Context, out *sender, from int64) (damage, err error) {
	batches, err := view.New(ctx, d.log, format.Batches.Name, d.rest(from))
	if err != nil {
		return nil, err
	}
	reader, err := batches.Open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var size int64
	if d.Progress != nil {
		size, _ = batches.Size(ctx) // The reads below report any error.
	}
	var position int64
	for {
		n, readErr, err := out.sendNext(ctx, reader, position)
		switch {
		case err != nil:
			return nil, err
		case errors.Is(readErr, io.EOF):
			return nil, nil
		case errors.Is(readErr, syscall.EIO):
			return readErr, nil
		case readErr != nil:
			return nil, explainPacking(ctx, batches, position+int64(n), readErr)
		}
		position += int64(n)
		if d.Progress != nil {
			d.Progress(position, size)
		}
	}
}

// packedMeanwhile means that a daemon has packed the segment that was to be sent next. All before the
// offset from has been sent, so a new view can go on there.
type packedMeanwhile struct {
	error
	from int64
}

// explainPacking returns a packedMeanwhile if that is why a read has failed at a position, and otherwise readErr.
func explainPacking(ctx context.Context, batches *view.View, position int64, readErr error) error {
	for _, seg := range batches.Hold().Current() {
		if seg.Latest() == seg {
			continue
		}
		from := max(seg.Base, batches.Hold().From())
		if start, err := batches.PositionOf(ctx, from); err == nil && start == position {
			return packedMeanwhile{readErr, from}
		}
	}
	return readErr
}

// sender copies bytes from segments to the output, inside the kernel if it can.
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
	}
	if err != nil {
		return 0, err, nil
	}
	defer extent.Release()
	return extent.Size, nil, s.send(extent.Fd, extent.Position, extent.Size)
}

func (s *sender) send(source uintptr, position int64, size int) error {
	file, isFile := s.to.(*os.File)
	if !isFile || s.buffer != nil {
		return s.copy(source, position, size)
	}
	out, err := file.SyscallConn()
	if err != nil {
		return err
	}
	sent, err := vfs.SendFile(out, source, position, size, func() {})
	switch {
	case errors.Is(err, syscall.EINVAL), errors.Is(err, errors.ErrUnsupported):
		// A file opened with O_APPEND refuses sendfile, as do some devices.
		return s.copy(source, position+int64(sent), size-sent)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errCutShort
	}
	return writeError(err)
}

var errCutShort = fault.New(syscall.EIO, "a segment was cut short while it was being sent; run the command again")

func (s *sender) copy(source uintptr, position int64, size int) error {
	if s.buffer == nil {
		s.buffer = make([]byte, outputBufferSize)
	}
	for size > 0 {
		n, err := unix.Pread(int(source), s.buffer[:min(size, len(s.buffer))], position)
		if err != nil {
			return fault.New(syscall.EIO, "cannot read a segment: %v; run `topicfs verify` on it", err)
		}
		if n == 0 {
			return errCutShort
		}
		if _, err := s.to.Write(s.buffer[:n]); err != nil {
			return writeError(err)
		}
		position += int64(n)
		size -= n
	}
	return nil
}
