package datadir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// RemoveIfPresent removes a file, which need not exist.
func RemoveIfPresent(fsys vfs.FS, path string) error {
	if err := fsys.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// CopyToFile writes all that r gives to a file, and syncs it. On failure it removes the file.
func CopyToFile(fsys vfs.FS, path string, r io.Reader) error {
	f, err := fsys.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(f, 0), r)
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, fsys.Remove(path))
	}
	return nil
}

// MakeDir durably makes a directory and its missing parents. It also syncs the parent of the deepest one
// that exists, since an earlier call may have died before doing so. A lack of rights for that sync is no
// error: someone else made that directory.
func MakeDir(fsys vfs.FS, dir string) error {
	parent := filepath.Dir(dir)
	_, err := fsys.Stat(dir)
	if err == nil {
		err = fsys.SyncDir(parent)
		if errors.Is(err, syscall.EIO) || fault.IsFull(err) {
			return err
		}
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(fsys, parent); err != nil {
		return err
	}
	if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}
