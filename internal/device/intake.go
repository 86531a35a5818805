package device

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// slotSize has room for the largest write and its headers, in whole pages of any size.
	slotSize = MaxRequest + 64<<10
	slots    = 8
	// A request stays in its slot until it is answered or parked, unless that is the last. But one of up to
	// maxCopied bytes stays only in the first busiestSlots, or else small requests would touch them all.
	// Any other is copied to the stash.
	maxCopied    = 16 << 10
	busiestSlots = 2
)

// intake is the shared memory that requests are read into. Read anywhere else, a request would be
// lost if the process died just then, and its caller would wait for ever.
type intake struct {
	memory  []byte
	touched [slots]bool // guarded by Conn.draining

	mu   sync.Mutex // guards free
	free []int      // the last is the next to be read into
}

// NewIntake makes the memory for one connection's intake.
func NewIntake() (fd int, err error) {
	if fd, err = unix.MemfdCreate("topicfs-intake", unix.MFD_CLOEXEC); err == nil {
		err = unix.Ftruncate(fd, slots*slotSize)
	}
	if errors.Is(err, unix.EFBIG) {
		err = fmt.Errorf("its %d bytes of shared memory count against ulimit -f: %w", slots*slotSize, err)
	}
	return fd, err
}

func openIntake(fd int) (*intake, error) {
	memory, err := unix.Mmap(fd, 0, slots*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	in := &intake{memory: memory}
	for slot := range slots {
		in.free = append(in.free, slots-1-slot)
	}
	return in, err
}

func (in *intake) slot(slot int) []byte { return in.memory[slot*slotSize:][:slotSize] }

// take returns a free slot, and whether another remains.
func (in *intake) take() (slot int, spare bool) {
	in.mu.Lock()
	slot, in.free = in.free[len(in.free)-1], in.free[:len(in.free)-1]
	spare = len(in.free) > 0
	in.mu.Unlock()
	// If a kill comes while the kernel copies into a page that is not mapped, it fails the request with EIO.
	if memory := in.slot(slot); !in.touched[slot] {
		if in.touched[slot] = true; unix.Madvise(memory, unix.MADV_POPULATE_WRITE) != nil { // before Linux 5.14
			for at := 0; at < slotSize; at += os.Getpagesize() {
				memory[at] = 0
			}
		}
	}
	return slot, spare
}

func (in *intake) giveBack(slot int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.free = append(in.free, slot)
}
