package vector

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// foldSize is how many bytes the CRC's loop takes at a time. Its state is as large.
const foldSize = 256

// Multiplying the two halves of 16 bytes by these moves their effect on the CRC foldSize bytes on.
var foldFactors = [2]uint64{powerOfX(8*foldSize + 32), powerOfX(8*foldSize - 32)}

// powerOfX returns x to a power, modulo the CRC's polynomial, with the bits in the order that the loop needs.
func powerOfX(power int) uint64 {
	remainder := bits.Reverse32(1)
	for range power {
		remainder = remainder>>1 ^ crc32.Castagnoli*(remainder&1)
	}
	return uint64(remainder) << 1
}

// AddToCRC returns a CRC-32C with the start of p added, and how long that start is. It needs carry-less
// multiplies of 512 bits. Package crc32 reads in three places at once, and so mostly waits for any
// bytes that are not in the processor's cache. This reads straight through.
func AddToCRC(crc uint32, p []byte) (_ uint32, read int) {
	if !Enabled || !canFold || len(p) < 4*foldSize {
		return crc, 0
	}
	read = len(p) / foldSize * foldSize
	state := [foldSize]byte(p)
	binary.LittleEndian.PutUint32(state[:], binary.LittleEndian.Uint32(p)^^crc)
	return fold(&state, p[foldSize:read], &foldFactors), read
}
