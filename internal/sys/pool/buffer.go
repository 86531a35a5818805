package pool

import (
	"math/bits"
	"sync"
)

// Buffers from 4 KiB to 2 MiB are kept for reuse, in sizes that are powers of two. A larger one is rare,
// and rounding it up would waste too much.
const (
	smallestBuffer = 4 << 10
	largestClass   = 21
)

var buffers [largestClass + 1]sync.Pool

func classOf(size int) int { return bits.Len(uint(max(size, smallestBuffer) - 1)) }

// GetBuffer returns size bytes of memory, which may still have what its last user left in it.
func GetBuffer(size int) *[]byte {
	class := classOf(size)
	if class > largestClass {
		return new(make([]byte, size))
	}
	buffer, _ := buffers[class].Get().(*[]byte)
	if buffer == nil {
		buffer = new(make([]byte, 1<<class))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// PutBuffer takes back what GetBuffer returned. The caller must not use the memory afterwards.
func PutBuffer(buffer *[]byte) {
	if class := classOf(cap(*buffer)); class <= largestClass {
		buffers[class].Put(buffer)
	}
}
