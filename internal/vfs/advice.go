package vfs

import "golang.org/x/sys/unix"

// DropCleanPages asks the kernel to forget what it has cached of f from position
// on, unless that is yet to be written. It is only advice.
func DropCleanPages(f File, position int64) {
	_ = unix.Fadvise(int(f.Fd()), position, 0, unix.FADV_DONTNEED)
}
