package vfs

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// OS is the real disk.
type OS struct{}

// OpenFile implements FS.
func (OS) OpenFile(path string, flag int) (File, error) {
	f, err := open(path, flag)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o700) }

// ReadDir implements FS.
func (OS) ReadDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }

// Stat implements FS.
func (OS) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// Link implements FS.
func (OS) Link(from, to string) error { return os.Link(from, to) }

// Born implements FS.
func (OS) Born(path string) (int64, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &st); err != nil {
		return 0, &fs.PathError{Op: "statx", Path: path, Err: err}
	}
	return st.Btime.Sec*1e9 + int64(st.Btime.Nsec), nil
}

// Chtimes implements FS.
func (OS) Chtimes(path string, mtime time.Time) error { return os.Chtimes(path, time.Time{}, mtime) }

// SyncDir implements FS.
func (OS) SyncDir(path string) error {
	dir, err := open(path, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	err = dir.call("sync", unix.Fsync)
	return errors.Join(err, dir.Close())
}

// Lock implements FS with an open file description lock. Unlike flock, that
// conflicts with the POSIX lock that a Kafka broker holds on its directory.
func (OS) Lock(path string) (io.Closer, error) {
	f, err := open(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	err = f.call("lock", func(fd int) error {
		return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	})
	if err == nil {
		return f, nil
	}
	_ = f.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, fault.New(unix.EBUSY, "%q is locked; stop the topicfs or Kafka broker that holds it", path)
	}
	return nil, err
}

// LockForGood is OS.Lock, but returns a descriptor, or -1. The lock lasts for as long as any process has a
// copy of the descriptor, so it can be handed to another process.
func LockForGood(path string) (int, error) {
	lock, err := OS{}.Lock(path)
	if err != nil {
		return -1, err
	}
	defer lock.Close()
	return unix.FcntlInt(lock.(*osFile).Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

// FreeBytes implements FS.
func (OS) FreeBytes(path string) (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return freeBytes(&st), nil
}

func freeBytes(st *unix.Statfs_t) int64 {
	switch {
	case st.Blocks == 0: // The filesystem keeps no count.
		return math.MaxInt64
	case os.Geteuid() == 0: // Root may use the reserved blocks.
		return int64(st.Bfree) * st.Bsize
	}
	return int64(st.Bavail) * st.Bsize
}
