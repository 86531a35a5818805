package vfs

import (
	"io"
	"os"
	"syscall"
	"time"
)

// ReadOnly refuses every change to the FS inside it with EROFS.
type ReadOnly struct{ FS }

// OpenFile opens only for reading.
func (r ReadOnly) OpenFile(path string, flag int) (File, error) {
	if flag != os.O_RDONLY {
		return nil, syscall.EROFS
	}
	return r.FS.OpenFile(path, flag)
}

func (ReadOnly) Mkdir(string) error              { return syscall.EROFS }
func (ReadOnly) Rename(_, _ string) error        { return syscall.EROFS }
func (ReadOnly) Remove(string) error             { return syscall.EROFS }
func (ReadOnly) Link(_, _ string) error          { return syscall.EROFS }
func (ReadOnly) Chtimes(string, time.Time) error { return syscall.EROFS }
func (ReadOnly) SyncDir(string) error            { return syscall.EROFS }
func (ReadOnly) Lock(string) (io.Closer, error)  { return nil, syscall.EROFS }
