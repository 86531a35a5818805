package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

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
	case st.Blocks == 0: // the filesystem keeps no count
		return math.MaxInt64
	case os.Geteuid() == 0: // root may use the reserved blocks
		return int64(st.Bfree) * st.Bsize
	}
	return int64(st.Bavail) * st.Bsize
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
