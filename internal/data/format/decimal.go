package format

import (
	"encoding/binary"
	"math/bits"
	"strconv"
)

// appendDecimal is strconv.AppendInt in base 10, which would take a sixth of the time of rendering jsonl.
func appendDecimal(dst []byte, n int64) []byte {
	const eight, zeros = 1e8, '0' * lowBits
	if n <= 0 || n >= eight*eight {
		return strconv.AppendInt(dst, n, 10)
	}
	leading := uint64(n)
	if n >= eight {
		leading /= eight
	}
	digits := eightDigits(leading)
	skipped := bits.TrailingZeros64(digits) / 8
	dst = binary.LittleEndian.AppendUint64(dst, (digits|zeros)>>(8*skipped&63))
	dst = dst[:len(dst)-skipped]
	if n >= eight {
		dst = binary.LittleEndian.AppendUint64(dst, eightDigits(uint64(n)%eight)|zeros)
	}
	return dst
}

// eightDigits returns the digits of a number below 10^8, one to a byte and the first lowest. It halves the
// number three times, and divides all the parts at once, by multiplying.
func eightDigits(n uint64) uint64 {
	fours := n/10000 | n%10000<<32
	hundreds := fours * 10486 >> 20 & 0x0000007f0000007f
	twos := hundreds | (fours-100*hundreds)<<16
	tens := twos * 103 >> 10 & 0x000f000f000f000f
	return tens | (twos-10*tens)<<8
}
