// Package vector has the loops that touch every byte of a log, in AVX2 and AVX-512.
//
// Each does the easy start of a job, says how far it got, and leaves the rest to a portable twin in its
// caller. It may stop anywhere, and on other processors it does nothing at all. So the twin alone defines the
// result, and the callers' fuzz tests check that it is the same with and without this package.
//
// A function may change bytes of dst beyond those that it counts as written, but none outside dst.
package vector

// Enabled says whether the processor has AVX2. Only tests change it.
var Enabled = isSupported

// ShortLimit bounds the length of a line that is framed or unframed, and its index in its batch. Below it,
// every varint of the record takes one or two bytes.
const ShortLimit = 1<<13 - 16

// FrameLines encodes lines as records of a v2 batch that have only a value, and the batch's own timestamp.
// The first gets the offset delta index.
func FrameLines(dst, lines []byte, index int) (written, read, count int) {
	if !Enabled {
		return 0, 0, 0
	}
	return frameLines(dst, lines[:min(len(lines), len(dst))], index)
}

// UnframeLines copies the values of records, each with a newline. They must have no key and no headers, and
// the offset deltas from index on and below end.
func UnframeLines(dst, records []byte, index, end int) (written, read, count int) {
	if !Enabled {
		return 0, 0, 0
	}
	return unframeLines(dst, records, index, end)
}

// QuotePrintable copies printable ASCII, with a backslash before each quote and backslash.
func QuotePrintable(dst, text []byte) (written, read int) {
	if !Enabled {
		return 0, 0
	}
	return quotePrintable(dst, text)
}
