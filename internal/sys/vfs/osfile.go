package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

type osFile struct {
	*os.File
	raw syscall.RawConn
}

// open avoids os.OpenFile, which offers every file to Go's poller: that costs
// system calls, and can deadlock on a file that this process serves.
func open(path string, flag int) (*osFile, error) {
	var fd int
	err := uninterrupted(func() (err error) {
		fd, err = unix.Open(path, flag|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path)
	raw, err := f.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &osFile{f, raw}, nil
}

func uninterrupted(do func() error) error {
	for {
		if err := do(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// call pins the descriptor, so that a concurrent Close cannot hand its number
// to another file in the middle of do.
func (f *osFile) call(op string, do func(fd int) error) (err error) {
	closed := f.raw.Control(func(fd uintptr) {
		err = uninterrupted(func() error { return do(int(fd)) })
	})
	if closed != nil {
		err = fs.ErrClosed
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}

// WriteAt replaces os.File's, which leaves a partial write out of its count.
func (f *osFile) WriteAt(p []byte, position int64) (written int, err error) {
	err = f.call("write", func(fd int) error {
		for written < len(p) {
			n, err := unix.Pwrite(fd, p[written:], position+int64(written))
			if err != nil {
				return err
			}
			if n == 0 {
				return io.ErrShortWrite
			}
			written += n
		}
		return nil
	})
	return written, err
}

func (f *osFile) Sync() error { return f.call("sync", unix.Fdatasync) }

func (f *osFile) Map(size int) (Mapping, error) {
	m := &osMapping{}
	if size == 0 { // The kernel refuses an empty mapping, but an index may well be empty.
		return m, nil
	}
	err := f.call("mmap", func(int) (err error) {
		if size < 0 {
			return unix.EINVAL
		}
		m.region, err = mmap.MapRegion(f.File, size, mmap.RDONLY, 0, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// osMapping is changed only by Close, which its owner must not call while Bytes is in use.
type osMapping struct{ region mmap.MMap }

func (m *osMapping) Bytes() []byte { return m.region }

func (m *osMapping) Close() error {
	if m.region == nil {
		return nil
	}
	return m.region.Unmap()
}

// Allocate implements File. If the filesystem cannot set space aside, it only checks that enough is free.
func (f *osFile) Allocate(position, size int64) error {
	return f.call("allocate", func(fd int) error {
		err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, position, size)
		if err == nil || errors.Is(err, unix.EINTR) || fault.IsFull(err) {
			return err
		}
		var st unix.Statfs_t
		if unix.Fstatfs(fd, &st) == nil && freeBytes(&st) < size {
			return unix.ENOSPC
		}
		return nil
	})
}

// memoryFault matches the panic for a bad address, but not that for a nil pointer, which has no Addr.
type memoryFault interface {
	runtime.Error
	Addr() uintptr
}

// Guard runs f, which reads a Mapping. If the file was cut short or the disk
// fails, it returns EIO where the process would have died. Other panics go on.
func Guard(f func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case memoryFault:
			err = fault.New(syscall.EIO, "a mapped file cannot be read: it was cut short while in use, or the disk is failing")
		default:
			panic(cause)
		}
	}()
	f()
	return nil
}

// DropCleanPages asks the kernel to drop its cached pages of f from position on, except those not yet
// written to the disk. The kernel may ignore this.
func DropCleanPages(f File, position int64) {
	if own, ok := f.(interface{ DropCleanPages(int64) }); ok { // A simulated disk has its own cache.
		own.DropCleanPages(position)
		return
	}
	_ = unix.Fadvise(int(f.Fd()), position, 0, unix.FADV_DONTNEED)
}
