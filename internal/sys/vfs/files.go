package vfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/internal/sys/fault"
)

const maxReadFile = 64 << 20

// ReadFile returns a whole file. It refuses one of over 64 MiB with EFBIG.
func ReadFile(fsys FS, path string) ([]byte, error) {
	f, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := fsys.Stat(path)
	if err != nil {
		return nil, err
	}
	// The size is only a hint: another file may have been renamed to path since f was opened.
	for size := info.Size(); size <= maxReadFile; size = min(2*size+1, max(size+1, maxReadFile)) {
		data := make([]byte, size+1)
		n, err := f.ReadAt(data, 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if n < len(data) {
			return data[:n], nil
		}
	}
	return nil, fault.New(syscall.EFBIG, "%q is over 64 MiB, too large for a file of its kind; move it away", path)
}

// WriteFile creates or truncates a file, writes data and syncs it.
func WriteFile(fsys FS, path string, data []byte) error {
	f, err := fsys.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	if err == nil {
		err = f.Sync()
	}
	closeErr := f.Close()
	return cmp.Or(err, closeErr)
}

// Replace durably gives path new contents by way of tmpPath. After a crash,
// path holds either all of the old contents or all of the new.
func Replace(fsys FS, path, tmpPath string, data []byte) error {
	err := WriteFile(fsys, tmpPath, data)
	if err == nil {
		err = fsys.Rename(tmpPath, path)
	}
	if err != nil {
		_ = fsys.Remove(tmpPath)
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// RemoveAll removes path, if it exists, and all below it. It follows no symbolic link.
func RemoveAll(fsys FS, path string) error {
	err := fsys.Remove(path)
	if errors.Is(err, fs.ErrExist) { // ENOTEMPTY matches this too.
		err = removeTree(fsys, path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func removeTree(fsys FS, dir string) error {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := RemoveAll(fsys, filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return fsys.Remove(dir)
}
