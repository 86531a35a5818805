package vfs

import "golang.org/x/sys/unix"

// DropCleanPages asks the kernel to forget what it has cached of f from position
// on, unless that is yet to be written. It is only advice.
func DropCleanPages(f File, position int64) {
	if own, ok := f.(interface{ DropCleanPages(int64) }); ok { // its cache is not the kernel's
		own.DropCleanPages(position)
		return
	}
	_ = unix.Fadvise(int(f.Fd()), position, 0, unix.FADV_DONTNEED)
}
