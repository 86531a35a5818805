package device

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync/atomic"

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

	busy atomic.Uint32 // has a bit for each slot in use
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
	return &intake{memory: memory}, err
}

func (in *intake) slot(slot int) []byte { return in.memory[slot*slotSize:][:slotSize] }

// take returns the first free slot, and whether another remains. The caller holds Conn.draining.
func (in *intake) take() (slot int, spare bool) {
	slot = bits.TrailingZeros32(^in.busy.Load())
	spare = bits.OnesCount32(in.busy.Or(1<<slot))+1 < slots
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

func (in *intake) giveBack(slot int) { in.busy.And(^(1 << slot)) }
