package engine

import (
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/vfs"
)

const reserveSize = 256 << 10

var errDiskFull = fault.New(syscall.ENOSPC, "the disk is full; make room, or delete records with retention.bytes or delete-before")

// reserve is disk space set aside in a file, so that on a full disk the user
// can still change what makes room. Records never get any of it.
type reserve struct {
	fs   vfs.FS
	path string

	mu    sync.Mutex
	short atomic.Bool
}

// spend runs write, and if the disk is full, runs it again with the reserve.
func (r *reserve) spend(write func() error) error {
	if err := write(); !fault.IsFull(err) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.short.Store(true)
	if err := removeIfPresent(r.fs, r.path); err != nil {
		return err
	}
	defer r.refill() //nolint:errcheck // the next append tries again
	return write()
}

// require fails while the reserve cannot be made whole.
func (r *reserve) require() error {
	if !r.short.Load() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.refill(); fault.IsFull(err) {
		return errDiskFull
	}
	return nil
}

// refill takes back as much of the reserve as there is room for.
func (r *reserve) refill() error {
	var size int64
	if info, err := r.fs.Stat(r.path); err == nil {
		size = info.Size()
	}
	var err error
	if size < reserveSize {
		err = r.grow(size)
	}
	r.short.Store(err != nil)
	return err
}

func (r *reserve) grow(size int64) error {
	f, err := r.fs.OpenFile(r.path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	filler := make([]byte, reserveSize-size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler) // zeros take no room on a disk that compresses
	_, err = f.WriteAt(filler, size)
	return errors.Join(err, f.Close())
}
