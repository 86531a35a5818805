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
	// slotSize has room for the largest write and its headers, and is a multiple of any page size.
	slotSize   = maxRequest + 64<<10
	slots      = 8
	intakeSize = slots * slotSize
	noSlot     = -1

	// A message of up to smallMessage bytes is cheap to copy.
	smallMessage = 16 << 10
	// Small requests stay only in the first smallSlots slots. A slot takes a mebibyte of memory from
	// its first use, and a crowd of small requests would otherwise use them all.
	smallSlots = 2
)

// intake is the shared memory that requests are read into, one to a slot. If a request were read
// into the worker's own memory, a crash just then would lose it, and its caller would wait for ever.
type intake struct {
	memory []byte
	mapped [slots]bool   // is guarded by Conn.draining
	inUse  atomic.Uint32 // has a bit for each slot
}

// NewIntake makes the shared memory that one mount's requests are read into.
func NewIntake() (fd int, err error) {
	fd, err = unix.MemfdCreate("topicfs-intake", unix.MFD_CLOEXEC)
	if err != nil {
		return fd, err
	}
	err = unix.Ftruncate(fd, intakeSize)
	if errors.Is(err, unix.EFBIG) {
		err = fmt.Errorf("its %d bytes of shared memory count against ulimit -f: %w", intakeSize, err)
	}
	return fd, err
}

func openIntake(fd int) (*intake, error) {
	memory, err := unix.Mmap(fd, 0, intakeSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return &intake{memory: memory}, err
}

func (in *intake) bytes(slot int) []byte { return in.memory[slot*slotSize:][:slotSize] }

// take returns the first free slot. There always is one, thanks to mayKeep. The caller holds Conn.draining.
func (in *intake) take() int {
	slot := bits.TrailingZeros32(^in.inUse.Load())
	in.inUse.Or(1 << slot)
	if !in.mapped[slot] {
		in.mapped[slot] = true
		mapPages(in.bytes(slot))
	}
	return slot
}

// mapPages faults memory in ahead of a read. If the worker is killed while the kernel copies a
// request into a page that is not yet mapped, the kernel fails that request with EIO.
func mapPages(memory []byte) {
	if unix.Madvise(memory, unix.MADV_POPULATE_WRITE) == nil {
		return
	}
	// Before Linux 5.14 there is no such advice.
	for at := 0; at < len(memory); at += os.Getpagesize() {
		memory[at] = 0
	}
}

// mayKeep reports whether a request that has just been read may keep its slot while it is served.
// If not, it is copied to the stash. One slot always stays free for the next read.
func (in *intake) mayKeep(slot, size int) bool {
	hasSpare := bits.OnesCount32(in.inUse.Load()) < slots
	return hasSpare && (size > smallMessage || slot < smallSlots)
}

func (in *intake) free(slot int) { in.inUse.And(^(1 << slot)) }
