package vfs

import "golang.org/x/sys/unix"

// DropCleanPages asks the kernel to drop its cached pages of f from position on, except those not yet
// written to the disk. The kernel may ignore this.
func DropCleanPages(f File, position int64) {
	if own, ok := f.(interface{ DropCleanPages(int64) }); ok { // a simulated disk has its own cache
		own.DropCleanPages(position)
		return
	}
	_ = unix.Fadvise(int(f.Fd()), position, 0, unix.FADV_DONTNEED)
}
