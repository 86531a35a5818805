package record

// CopyLines is Next for a reader that wants only each value and a newline. It
// copies the records that fit in dst, and returns the bytes used and the offset
// of the last. It stops early at any record that is not short and plain, which
// Next then decodes or rejects.
func (d *Decoder) CopyLines(dst []byte) (n int, last int64) {
	if d.legacy {
		return 0, d.previous
	}
	rest, left, previous := d.rest, d.left, d.previous
	for ; left > 0; left-- {
		length, i := shortVarint(rest, 0)
		end := i + length
		if i < 0 || end > len(rest) {
			break
		}
		body := rest[:end]
		_, i = shortVarint(body, i+1)
		delta, i := shortVarint(body, i)
		if uint(i) < uint(end) && body[i] == 1 { // a null key
			i++
		} else if length, i = shortVarint(body, i); i >= 0 {
			i += length
		}
		length, i = shortVarint(body, i)
		offset := d.baseOffset + int64(delta)
		// The byte after the value must be a header count of 0, and the record's last.
		if i < 0 || i+length != end-1 || body[end-1] != 0 || n+length >= len(dst) || offset <= previous || offset > d.lastOffset {
			break
		}
		n += copy(dst[n:], body[i:])
		dst[n-1] = '\n'
		rest, previous = rest[end:], offset
	}
	d.rest, d.left, d.previous = rest, left, previous
	return n, previous
}

// shortVarint is varint for a number from 0 to 8191, and fails on any other.
func shortVarint(b []byte, i int) (int, int) {
	if i < 0 || i+1 >= len(b) || b[i]&1 != 0 {
		return 0, -1
	}
	if b[i] < 0x80 {
		return int(b[i] >> 1), i + 1
	}
	if b[i+1] >= 0x80 {
		return 0, -1
	}
	return int(b[i]&0x7f>>1) | int(b[i+1])<<6, i + 2
}
