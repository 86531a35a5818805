package datadir

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// ReserveSize is how much space a Reserve holds.
const ReserveSize = 256 << 10

// ErrDiskFull means that the disk has no room for records.
var ErrDiskFull = fault.New(syscall.ENOSPC, "the disk is full")

// ErrOverQuota means that the data directory has reached the size that it was given.
var ErrOverQuota = fault.New(syscall.ENOSPC, "the data directory is at its limit")

// Reserve is disk space set aside in a file, so that on a full disk the user
// can still change settings and delete records. Records never get any of it.
type Reserve struct {
	fs   vfs.FS // never changes
	path string // never changes

	mu    sync.Mutex  // held to change the file
	short atomic.Bool // the file may not be whole; set under mu
}

// NewReserve returns a data directory's reserve. The first Require makes its file.
func NewReserve(fsys vfs.FS, dir string) *Reserve {
	r := &Reserve{fs: fsys, path: filepath.Join(dir, ReserveFile)}
	r.short.Store(true)
	return r
}

// Spend runs write, and if the disk is full, runs it again with the reserve.
func (r *Reserve) Spend(write func() error) error {
	if err := write(); !fault.IsFull(err) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.short.Store(true)
	if err := RemoveIfPresent(r.fs, r.path); err != nil {
		return err
	}
	defer r.refill() //nolint:errcheck // The next append tries again.
	return write()
}

// Require fails with ErrDiskFull while there is no room to make the reserve whole. Appends call it first, so
// that records never take the reserve's space.
func (r *Reserve) Require() error {
	if !r.short.Load() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.refill(); fault.IsFull(err) {
		return ErrDiskFull
	}
	return nil
}

// refill takes back as much of the reserve as there is room for.
func (r *Reserve) refill() error {
	var size int64
	if info, err := r.fs.Stat(r.path); err == nil {
		size = info.Size()
	}
	var err error
	if size < ReserveSize {
		err = r.grow(size)
	}
	r.short.Store(err != nil)
	return err
}

func (r *Reserve) grow(size int64) error {
	f, err := r.fs.OpenFile(r.path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	filler := make([]byte, ReserveSize-size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler) // Zeros would take no room on a disk that compresses.
	_, err = f.WriteAt(filler, size)
	return errors.Join(err, f.Close())
}

// Replace durably gives a file in dir new content, even on a full disk. Callers
// must take turns in each directory, as they share its scratch file.
func (r *Reserve) Replace(fsys vfs.FS, dir, name string, data []byte) error {
	return r.Spend(func() error {
		return vfs.Replace(fsys, filepath.Join(dir, name), filepath.Join(dir, ScratchFile), data)
	})
}
