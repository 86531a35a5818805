package consume

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// maxOutput is the most output of one run, in bytes. It must get through one transaction, which has a time-out.
// docs/limits.md states it.
const maxOutput = 4 << 30

var (
	errTooMuch = fmt.Errorf("the output is larger than %d GiB, which is the limit for one run", maxOutput>>30)
	errNoRoom  = errors.New("there is no room to hold the output")
)

// spool holds output until it is committed. Its file has no name, so no kill can leave it behind.
type spool struct {
	file   *os.File
	dir    string
	size   int64
	limit  int64
	buffer []byte
}

// newSpool prefers /var/tmp, because /tmp is often kept in memory.
func newSpool() (_ *spool, err error) {
	dirs := []string{"/var/tmp", "/tmp"}
	if chosen := os.Getenv("TMPDIR"); chosen != "" {
		dirs = []string{chosen}
	}
	for _, dir := range dirs {
		var file *os.File
		if file, err = createUnnamed(dir); err == nil {
			return &spool{file: file, dir: dir, limit: maxOutput, buffer: make([]byte, sendBuffer)}, nil
		}
	}
	return nil, fmt.Errorf("cannot make a file to hold the output: %w; set TMPDIR to a directory that can be written", err)
}

func createUnnamed(dir string) (*os.File, error) {
	if file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600); err == nil {
		return file, nil
	}
	file, err := os.CreateTemp(dir, "topicfs-") // Some filesystems, such as NFS, lack O_TMPFILE.
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

func (s *spool) close() { _ = s.file.Close() }

// take adds all of one run's output.
func (s *spool) take(output io.Reader) error {
	return s.grow(io.CopyBuffer(io.NewOffsetWriter(s.file, s.size), io.LimitReader(output, s.limit+1), s.buffer))
}

// takePipe is take for a pipe, whose bytes it need not copy through this process.
func (s *spool) takePipe(pipe *os.File) error {
	conn, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	end := s.size
	var spliceErr error
	waitErr := conn.Read(func(fd uintptr) (isDone bool) {
		for end-s.size <= s.limit {
			n, err := unix.Splice(int(fd), nil, int(s.file.Fd()), &end, len(s.buffer), unix.SPLICE_F_NONBLOCK)
			if errors.Is(err, unix.EINTR) {
				continue
			}
			if n <= 0 {
				spliceErr = err
				return !errors.Is(err, unix.EAGAIN)
			}
		}
		spliceErr = nil
		return true
	})
	if errors.Is(spliceErr, unix.EINVAL) && end == s.size { // The filesystem cannot splice.
		return s.take(pipe)
	}
	return s.grow(end-s.size, cmp.Or(waitErr, spliceErr))
}

// grow notes what has been added, and says why that is not all.
func (s *spool) grow(size int64, err error) error {
	s.size += size
	switch {
	case fault.IsFull(err):
		return fmt.Errorf("%w in %s; set TMPDIR to a directory that has more", errNoRoom, fault.Printable(s.dir))
	case size > s.limit:
		return errTooMuch
	}
	return err
}

// since returns what has been added since the spool had that size.
func (s *spool) since(size int64) *io.SectionReader {
	return io.NewSectionReader(s.file, size, s.size-size)
}

// cutBack drops what has been added since the spool had that size.
func (s *spool) cutBack(size int64) {
	s.size = size
	_ = s.file.Truncate(size) // This only frees the room.
}
