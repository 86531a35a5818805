package record

import (
	"bytes"
	"encoding/binary"
	"slices"

	"topicfs/internal/data/vector"
)

// Most records are a short line: no key, no headers, the batch's timestamp and the next offset. The bytes
// before such a value depend only on its length and its index in the batch, so they can be written, or
// checked, as one 64-bit word.
const (
	shortLimit = vector.ShortLimit // with a length and an index below this, every varint takes one or two bytes
	// lineFraming is an upper bound on the bytes that such a record takes besides its value.
	lineFraming = 10
	// maxTimeDeltaSize is enough for the lines of one batch to be years apart.
	maxTimeDeltaSize = 6
	// unusedByLines masks the attributes and the value of a time delta of one byte, which a line does not show.
	unusedByLines = 0x7fff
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
	buf := b.buf[:max(min(end, cap(b.buf)), len(b.buf))]
	at := len(b.buf)
	count := int(b.tally.Records)
	size := len(lines)
	written, read, framed := vector.FrameLines(buf[at:], lines, count)
	at += written
	lines = lines[read:]
	count += framed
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
		buf[at-1] = 0 // The newline's byte becomes the count of headers.
		lines, count = lines[n+1:], count+1
	}
	b.tally.ValueBytes += int64(size-len(lines)) - (int64(count) - b.tally.Records)
	b.buf, b.tally.Records = buf[:at], int64(count)
	return lines
}

// takeShort reads a varint of one or two bytes from the low end of w. ok is false if it is longer.
func takeShort(w uint64) (zigzag uint64, size int, ok bool) {
	if w&0x80 == 0 {
		return w & 0x7f, 1, true
	}
	return w&0x7f | w>>1&0x3f80, 2, w&0x8000 == 0
}

// nextShort is a fast path of Next, for a record with no headers whose varints take one or two bytes. For
// any other record it reports false, and leaves the decoder as it was.
func (d *Decoder) nextShort(r *Record) bool {
	rest := d.rest
	if len(rest) < 10 {
		return false
	}
	length, lengthSize, ok := takeShort(uint64(binary.LittleEndian.Uint16(rest)))
	w := binary.LittleEndian.Uint64(rest[lengthSize:]) >> 8 // The shift skips the attributes.
	timeDelta, timeSize, timeOK := takeShort(w)
	w >>= 8 * timeSize & 63
	offsetDelta, offsetSize, offsetOK := takeShort(w)
	keyLength, keySize, keyOK := takeShort(w >> (8 * offsetSize & 63))
	keyAt := lengthSize + 1 + timeSize + offsetSize + keySize
	end := lengthSize + int(length>>1)
	offset := d.baseOffset + int64(offsetDelta>>1)
	keyEnd := keyAt + int(keyLength>>1)
	if !ok || !timeOK || !offsetOK || !keyOK || (length|timeDelta|offsetDelta)&1 != 0 || keyLength&1 != 0 && keyLength != 1 ||
		end > len(rest) || keyEnd+2 > end || offset <= d.previous || offset > d.lastOffset || d.appendTime {
		return false
	}
	valueLength, valueSize, ok := takeShort(uint64(binary.LittleEndian.Uint16(rest[keyEnd:])))
	if !ok || valueLength&1 != 0 || keyEnd+valueSize+int(valueLength>>1) != end-1 || rest[end-1] != 0 {
		return false
	}
	r.Key = nil
	if keyLength != 1 {
		r.Key = rest[keyAt:keyEnd:keyEnd]
	}
	r.Value = rest[keyEnd+valueSize : end-1 : end-1]
	r.Headers = r.Headers[:0]
	r.Offset = offset
	r.Timestamp = d.baseTime + int64(timeDelta>>1)
	r.Stamped = true
	d.rest = rest[end:]
	d.left = d.left - 1
	d.previous = offset
	return true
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
	end := int(min(shortLimit, int64(first)+int64(d.left), d.lastOffset+1-d.baseOffset))
	if end-index > 1 { // The vector loop always leaves the last record.
		var read, count int
		n, read, count = vector.UnframeLines(dst, rest, index, end)
		rest = rest[read:]
		index += count
	}
	for ; index < end && len(rest) >= lineFraming; index++ {
		length, at := int(rest[0]>>1), 1
		if rest[0] >= 0x80 {
			length, at = length&0x3f|int(rest[1])<<6, 2
		}
		// A packed batch has lines of many timestamps. Any bytes of the time delta but its last are passed over.
		for end := min(at+maxTimeDeltaSize-1, len(rest)-8); at < end && rest[at+1] >= 0x80; {
			at, length = at+1, length-1
		}
		delta, deltaSize := shortVarint(index)
		size := length - 5 - deltaSize
		if size >= 64 {
			size--
		}
		value, valueSize := shortVarint(size)
		fields, fieldsSize := lineFields(delta, deltaSize, value, valueSize)
		if rest[0]&1 != 0 || uint(size) >= shortLimit || fieldsSize+size+1 != length || at+length > len(rest) || n+size >= len(dst) ||
			(binary.LittleEndian.Uint64(rest[at:])&^unusedByLines^fields)<<((64-8*fieldsSize)&63) != 0 || rest[at+length-1] != 0 {
			break
		}
		n += copy(dst[n:], rest[at+fieldsSize:at+length])
		dst[n-1] = '\n'
		rest = rest[at+length:]
	}
	d.rest = rest
	d.left = d.left - int32(index-first)
	d.previous = d.previous + int64(index-first)
	return n, d.previous
}

// Run is the batches that CopyBatchLines has copied.
type Run struct {
	Size, Span       int64 // their bytes, and their offsets
	LastAt, LastSpan int64 // the bytes and the offsets that come before the last of them
}

// CopyBatchLines is CopyLines for the whole batches that data starts with, as long as they are sound, have only
// short lines, and have the offsets from next on and below ceiling. A log of single writes has a batch for each
// record, and the general way through a batch then costs more than the record does.
func CopyBatchLines(dst, data []byte, next, ceiling int64) (n int, run Run) {
	var d Decoder
	for len(data) >= HeaderSize {
		size := claimedSize(data)
		count := Batch(data).Count()
		d.baseOffset = next + run.Span
		d.lastOffset = next + run.Span + int64(count) - 1
		if size < HeaderSize || size > int64(len(data)) || data[atMagic] != 2 || be.Uint16(data[atAttributes:]) != 0 || count < 1 ||
			StoredOffset(data) != d.baseOffset || int32(be.Uint32(data[atLastDelta:])) != count-1 || d.lastOffset >= ceiling {
			break
		}
		d.rest = data[HeaderSize:size]
		d.left = count
		d.previous = d.baseOffset - 1
		copied, _ := d.CopyLines(dst[n:])
		if d.left > 0 || len(d.rest) > 0 || addToCRC(0, data[atAttributes:size]) != be.Uint32(data[atChecksum:]) {
			break
		}
		n = n + copied
		data = data[size:]
		run = Run{run.Size + size, run.Span + int64(count), run.Size, run.Span}
	}
	return n, run
}
