// Package vfs is the disk as an interface, so that tests can crash and fail it. OS is the real disk.
// ReadOnly, Fence and Meter each wrap another FS: to refuse changes, to cut off a removed directory, and to
// count the space in use.
package vfs

import (
	"io"
	"io/fs"
	"time"
)

// FS is a tree of files.
type FS interface {
	// OpenFile takes os.O_* flags, and creates files with mode 0600.
	OpenFile(path string, flag int) (File, error)
	// Mkdir makes one directory with mode 0700.
	Mkdir(path string) error
	// ReadDir lists a directory, sorted by name.
	ReadDir(path string) ([]fs.DirEntry, error)
	Stat(path string) (fs.FileInfo, error)
	// Born returns when a file or directory was made, in nanoseconds since 1970, or 0 if its
	// filesystem does not keep that. A copy has a time of its own.
	Born(path string) (int64, error)
	Rename(from, to string) error
	// Remove removes a file or an empty directory.
	Remove(path string) error
	// Link makes to a hard link to from.
	Link(from, to string) error
	Chtimes(path string, mtime time.Time) error
	// SyncDir makes the directory's entries survive power loss.
	SyncDir(path string) error
	// FreeBytes returns how much this process may still write to the path's filesystem.
	FreeBytes(path string) (int64, error)
	// Lock creates the file if need be and locks it until Close. If the lock
	// is held elsewhere, even in this process, the error matches syscall.EBUSY.
	Lock(path string) (io.Closer, error)
}

// File is an open file.
type File interface {
	io.ReaderAt
	// WriteAt counts the bytes that were written even when it fails.
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// Allocate sets disk space aside for a later write, and leaves the size as it is.
	Allocate(position, size int64) error
	// Sync makes the data and the size survive power loss.
	Sync() error
	// Map maps the first size bytes, read-only. The mapping sees later writes
	// and outlives Close. Touching it past the file's end faults: see Guard.
	Map(size int) (Mapping, error)
	Fd() uintptr
}

// Mapping is a part of a file in memory.
type Mapping interface {
	// Bytes is valid until Close.
	Bytes() []byte
	Close() error
}
