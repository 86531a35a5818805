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

// Identity tells a file from all others on its filesystem, across renames and reboots. Inode numbers
// are used again, so it takes in the time of birth, where the filesystem keeps that.
func Identity(f File) uint64 {
	var st unix.Statx_t
	_ = unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &st) // a simulated file has none
	const spread = 0x9e3779b97f4a7c15
	return st.Ino*spread + uint64(st.Btime.Sec)*1e9 + uint64(st.Btime.Nsec)
}
