package buffer

import "testing"

func TestBufferHasTheSizeAskedForWhateverWasFreedBefore(t *testing.T) {
	for _, size := range []int{0, 1, 2, 4095, 4096, 2049, 4097, 1 << 20, 1<<19 + 1, 1<<20 + 1, 3 << 20} {
		b := Get(size)
		if len(b.Bytes) != size || cap(b.Bytes) > max(2*size-1, 1) {
			t.Errorf("asked for %d bytes, and got %d of %d", size, len(b.Bytes), cap(b.Bytes))
		}
		b.Free()
	}
}
