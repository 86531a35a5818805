// Package buffer lends out byte slices for the length of one request, so that serving it allocates nothing.
package buffer

import (
	"math/bits"
	"sync"
)

// pools[n] keeps buffers of 1<<n bytes. One that is larger than a mebibyte is left to the garbage collector.
var pools [21]sync.Pool

// Buffer is borrowed memory.
type Buffer struct{ Bytes []byte }

// Get returns a buffer of size bytes, which hold whatever their last user left in them.
func Get(size int) *Buffer {
	class := classOf(size)
	if class >= len(pools) {
		return &Buffer{make([]byte, size)}
	}
	b, found := pools[class].Get().(*Buffer)
	if !found {
		return &Buffer{make([]byte, size, 1<<class)}
	}
	b.Bytes = b.Bytes[:size]
	return b
}

// Free gives the buffer back. Its bytes must not be used afterwards.
func (b *Buffer) Free() {
	if class := classOf(cap(b.Bytes)); class < len(pools) {
		pools[class].Put(b)
	}
}

// classOf returns the exponent of the least power of two that is at least size.
func classOf(size int) int { return bits.Len(uint(max(size, 1) - 1)) }
