package record

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// Most records are a short line: no key, no headers, the batch's timestamp and the next offset. The bytes
// before such a value depend only on its length and its index in the batch, so they can be written, or
// checked, as one 64-bit word.
const (
	shortLimit = 1<<13 - 16 // with a length and an index below this, every varint takes one or two bytes
	// lineFraming is an upper bound on the bytes that such a record takes besides its value.
	lineFraming = 10
)

// shortVarint returns the varint of a number below 8192, first byte lowest, and its size.
func shortVarint(v int) (uint64, int) {
	if v < 64 {
		return uint64(v << 1), 1
	}
	return uint64(v<<1&0x7f | 0x80 | v>>6<<8), 2
}

// lineFields returns what lies between a short line's length and its value, and the
// size of that: attributes, time delta, offset delta, null key, the value's length.
func lineFields(delta uint64, deltaSize int, length uint64, lengthSize int) (uint64, int) {
	return (delta | (1|length<<8)<<(8*deltaSize&63)) << 16, 3 + deltaSize + lengthSize
}

// addShortLines fills the open batch with short lines, and returns the rest.
func (b *Builder) addShortLines(lines []byte) []byte {
	end := b.start + b.limits.Target
	b.buf = slices.Grow(b.buf, max(0, min(end-len(b.buf), len(lines)+len(lines)/4+lineFraming)))
	buf, at, count, size := b.buf[:max(min(end, cap(b.buf)), len(b.buf))], len(b.buf), int(b.tally.Records), len(lines)
	for count < shortLimit {
		n := bytes.IndexByte(lines, '\n')
		if uint(n) >= shortLimit || at+n+lineFraming > len(buf) {
			break
		}
		delta, deltaSize := shortVarint(count)
		value, valueSize := shortVarint(n)
		fields, fieldsSize := lineFields(delta, deltaSize, value, valueSize)
		length, lengthSize := shortVarint(fieldsSize + n + 1)
		binary.LittleEndian.PutUint16(buf[at:], uint16(length))
		binary.LittleEndian.PutUint64(buf[at+lengthSize:], fields)
		at += lengthSize + fieldsSize
		at += copy(buf[at:], lines[:n+1])
		buf[at-1] = 0 // the newline's byte becomes the header count
		lines, count = lines[n+1:], count+1
	}
	b.tally.ValueBytes += int64(size-len(lines)) - (int64(count) - b.tally.Records)
	b.buf, b.tally.Records = buf[:at], int64(count)
	return lines
}

// CopyLines is Next for a reader that wants only each value and a newline. It
// copies the short lines that come next and fit in dst, and returns the bytes used
// and the offset of the last. Any other record is for Next to decode or reject.
func (d *Decoder) CopyLines(dst []byte) (n int, last int64) {
	first := int(d.previous + 1 - d.baseOffset)
	if d.legacy || first < 0 {
		return 0, d.previous
	}
	rest, index := d.rest, first
	for end := int(min(shortLimit, int64(first)+int64(d.left), d.lastOffset+1-d.baseOffset)); index < end && len(rest) >= lineFraming; index++ {
		length, at := int(rest[0]>>1), 1
		if rest[0] >= 0x80 {
			length, at = length&0x3f|int(rest[1])<<6, 2
		}
		delta, deltaSize := shortVarint(index)
		size := length - 5 - deltaSize
		if size >= 64 {
			size--
		}
		value, valueSize := shortVarint(size)
		fields, fieldsSize := lineFields(delta, deltaSize, value, valueSize)
		if rest[0]&1 != 0 || uint(size) >= shortLimit || fieldsSize+size+1 != length || at+length > len(rest) || n+size >= len(dst) ||
			(binary.LittleEndian.Uint64(rest[at:])^fields)<<((64-8*fieldsSize)&63) != 0 || rest[at+length-1] != 0 {
			break
		}
		n += copy(dst[n:], rest[at+fieldsSize:at+length])
		dst[n-1] = '\n'
		rest = rest[at+length:]
	}
	d.rest, d.left, d.previous = rest, d.left-int32(index-first), d.previous+int64(index-first)
	return n, d.previous
}
