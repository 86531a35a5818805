package index

import (
	"errors"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// heldDisk has files whose fsync says that it has begun, and then waits to be given its result.
type heldDisk struct {
	vfs.OS
	begun  chan struct{}
	result chan error
}

type heldFile struct {
	vfs.File
	disk heldDisk
}

func (d heldDisk) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := d.OS.OpenFile(path, flag)
	return heldFile{f, d}, err
}

func (f heldFile) Sync() error {
	f.disk.begun <- struct{}{}
	return <-f.disk.result
}

// syncWaitsForLock reports whether some goroutine is blocked on a mutex inside Sync.
func syncWaitsForLock() bool {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for stack := range strings.SplitSeq(string(stacks), "\n\n") {
		if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, "(*Index).Sync") {
			return true
		}
	}
	return false
}

func TestSecondSyncWaitsForTheFirstAndSharesItsResult(t *testing.T) {
	for _, result := range []error{nil, syscall.EIO} {
		disk := heldDisk{begun: make(chan struct{}), result: make(chan error)}
		x := New(disk, pool.New(1), filepath.Join(t.TempDir(), "x"), Layout{8, 4})
		t.Cleanup(x.Close)
		fill(x, 3)
		returned := make(chan error, 2)
		go func() { returned <- x.Sync() }()
		<-disk.begun
		go func() { returned <- x.Sync() }()
		for len(returned) == 0 && !syncWaitsForLock() {
			runtime.Gosched()
		}
		if len(returned) > 0 {
			t.Error("a Sync returned while the entries were on their way to the disk")
		}
		wantEntries(t, x, 3) // searches do not wait for the disk
		disk.result <- result
		for range 2 {
			if err := <-returned; !errors.Is(err, result) {
				t.Errorf("Sync gave %v, want %v", err, result)
			}
		}
	}
}
