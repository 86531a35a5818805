package vfs

import (
	"io/fs"
	"sync"
	"time"
)

// Fence is the FS for one directory's files. Once the directory has been moved away, the methods below
// fail, so that work still under way cannot reach another directory that has taken the name. Mkdir,
// ReadDir, Born, FreeBytes and Lock are not fenced.
type Fence struct {
	FS
	mu     sync.RWMutex // guards reason, and is held for reading throughout each call
	reason error        // nil until the move
}

// MoveAway waits for the calls under way, renames the directory, and runs moved before any other call
// starts. From then on, calls fail with reason.
func (f *Fence) MoveAway(from, to string, reason error, moved func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.FS.Rename(from, to)
	if err == nil {
		f.reason = reason
		moved()
	}
	return err
}

func (f *Fence) do(call func() error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.reason != nil {
		return f.reason
	}
	return call()
}

// OpenFile implements FS.
func (f *Fence) OpenFile(path string, flag int) (file File, err error) {
	err = f.do(func() (err error) {
		file, err = f.FS.OpenFile(path, flag)
		return err
	})
	return file, err
}

// Stat implements FS.
func (f *Fence) Stat(path string) (info fs.FileInfo, err error) {
	err = f.do(func() (err error) {
		info, err = f.FS.Stat(path)
		return err
	})
	return info, err
}

// Rename implements FS.
func (f *Fence) Rename(from, to string) error {
	return f.do(func() error { return f.FS.Rename(from, to) })
}

// Remove implements FS.
func (f *Fence) Remove(path string) error { return f.do(func() error { return f.FS.Remove(path) }) }

// Link implements FS.
func (f *Fence) Link(from, to string) error { return f.do(func() error { return f.FS.Link(from, to) }) }

// Chtimes implements FS.
func (f *Fence) Chtimes(path string, mtime time.Time) error {
	return f.do(func() error { return f.FS.Chtimes(path, mtime) })
}

// SyncDir implements FS.
func (f *Fence) SyncDir(path string) error { return f.do(func() error { return f.FS.SyncDir(path) }) }
