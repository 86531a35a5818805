package cleaner

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"math/bits"
	"unsafe"

	"topicfs/internal/data/record"

	"github.com/dchest/siphash"
	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// keyMap knows which records in a range of offsets are the last for their key, in a fixed amount of
// memory. It belongs to the goroutine that runs one pass.
//
// It keeps 96 bits of each key's SipHash under a secret drawn for each pass, so nobody can make two keys
// collide, and chance does so less than once in 10^15 passes.
type keyMap struct {
	secret [2]uint64
	memory mmap.MMap // It is outside Go's heap, so that it is freed as soon as the pass ends.
	slots  []slot
	free   int // how many more keys fit
	// displaced has a bit for each offset from first on, set if a later record has the same key. With it,
	// isLast need not hash those records again.
	displaced []uint64
	first     int64
	// waiting holds back a few insertions, so that their cache misses overlap.
	waiting     []slot
	prefetchSum uint32 // never used; it keeps the compiler from dropping insertWaiting's early loads
}

type slot struct {
	high   uint64
	low    uint32
	offset uint32 // the record's offset minus keyMap.first, plus one; zero in a free slot
}

const (
	slotSize   = int(unsafe.Sizeof(slot{}))
	maxWaiting = 32
)

// newKeyMap makes a map for at most span offsets, in at most budget bytes.
func newKeyMap(span int64, budget int) (*keyMap, error) {
	words := int(min(span/64+1, int64(budget/7/8+1)))
	slots := int(min(2*min(span, int64(budget))+2, int64(max(2, (budget-8*words)/slotSize))))
	memory, err := mmap.MapRegion(nil, slots*slotSize+8*words, mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("no memory for the key map: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Huge pages mean fewer page faults, but the kernel may refuse.
	var secret [16]byte
	_, _ = rand.Read(secret[:]) // It cannot fail.
	return &keyMap{
		secret: [2]uint64{binary.LittleEndian.Uint64(secret[:]), binary.LittleEndian.Uint64(secret[8:])},
		memory: memory, first: -1, free: slots * 9 / 10, waiting: make([]slot, 0, maxWaiting),
		slots:     unsafe.Slice((*slot)(unsafe.Pointer(&memory[0])), slots),
		displaced: unsafe.Slice((*uint64)(unsafe.Pointer(&memory[slots*slotSize])), words),
	}, nil
}

func (m *keyMap) close() { _ = m.memory.Unmap() } // Unmap fails only for a wrong address.

func (m *keyMap) hash(key []byte) slot {
	high, low := siphash.Hash128(m.secret[0], m.secret[1], key)
	return slot{high: high, low: uint32(low)}
}

func (m *keyMap) home(s slot) uint64 {
	i, _ := bits.Mul64(s.high, uint64(len(m.slots)))
	return i
}

// find returns the slot that has s's key, or the free one where it would go.
func (m *keyMap) find(s slot) *slot {
	for i := m.home(s); ; i++ {
		if i == uint64(len(m.slots)) {
			i = 0
		}
		if at := &m.slots[i]; at.offset == 0 || at.high == s.high && at.low == s.low {
			return at
		}
	}
}

// add takes in the next record, unless the map is full.
func (m *keyMap) add(r *record.Record) bool {
	if r.Key == nil {
		return true
	}
	if m.first < 0 {
		m.first = r.Offset
	}
	if len(m.waiting) == maxWaiting || len(m.waiting) == m.free {
		m.insertWaiting()
	}
	if m.free == 0 || r.Offset-m.first >= 64*int64(len(m.displaced)) {
		return false
	}
	s := m.hash(r.Key)
	s.offset = uint32(r.Offset-m.first) + 1
	m.waiting = append(m.waiting, s)
	return true
}

// insertWaiting moves the waiting keys into the slots. Call it after the last add, before isLast.
func (m *keyMap) insertWaiting() {
	for _, s := range m.waiting {
		m.prefetchSum += m.slots[m.home(s)].low
	}
	for _, s := range m.waiting {
		at := m.find(s)
		if at.offset == 0 {
			m.free--
		} else {
			m.displaced[(at.offset-1)/64] |= 1 << ((at.offset - 1) % 64)
		}
		*at = s
	}
	m.waiting = m.waiting[:0]
}

// isLast reports whether no later record with r's key was added. r must be an added record, or come before
// them all.
func (m *keyMap) isLast(r *record.Record) bool {
	switch i := r.Offset - m.first; {
	case m.first < 0:
		return true
	case i < 0:
		return m.find(m.hash(r.Key)).offset == 0
	default:
		return m.displaced[i/64]&(1<<(i%64)) == 0
	}
}
