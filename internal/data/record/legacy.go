package record

import (
	"errors"
	"fmt"
)

// A message in format v0 or v1 counts as a batch. It holds one record or, if it
// is compressed, wraps a set of messages in its value.
//
//	0 offset  8 length  12 CRC-32  16 magic  17 attributes  18 timestamp (v1 only)
//	then the key and the value, each after an i32 length
const (
	atLegacyChecksum   = 12
	atLegacyAttributes = 17
	atLegacyTime       = 18
	minLegacySize      = 26
)

func (b Batch) legacyFields() (key, value []byte, ok bool) {
	i := atLegacyTime + 8*int(b.Magic())
	var fields [2][]byte
	for n := range fields {
		if i < 0 || i+4 > len(b) {
			return nil, nil, false
		}
		fields[n], i = field(b, i+4, int64(int32(be.Uint32(b[i:]))))
	}
	return fields[0], fields[1], i == len(b)
}

func (d *Decoder) resetLegacy(b Batch, most int) error {
	d.rest, d.baseOffset = b, 0
	d.left, d.previous = 1, d.lastOffset-1
	if b.Codec() == None {
		return nil
	}
	_, value, ok := b.legacyFields()
	if !ok {
		return errMalformed
	}
	set, err := d.inflate(b, value, most)
	if err != nil {
		return err
	}
	d.rest, d.left = set, 0
	var last int64
	for len(set) > 0 {
		inner, ok := Split(set)
		if !ok || inner.Magic() != b.Magic() || inner.Codec() != None {
			return errMalformed
		}
		if err := inner.Check(); err != nil {
			return fmt.Errorf("a message in it is damaged: %w", err)
		}
		d.left = d.left + 1
		last = StoredOffset(inner)
		set = set[len(inner):]
	}
	if d.left == 0 {
		return errors.New("it is a wrapper with no messages")
	}
	// v0's inner offsets are absolute. v1's are relative, unless the wrapper's is 0.
	if b.Magic() == 1 && d.lastOffset != 0 {
		d.baseOffset = d.lastOffset - last
	} else if d.lastOffset == 0 {
		d.lastOffset = last
	}
	d.previous = max(0, d.baseOffset+StoredOffset(d.rest)) - 1
	return nil
}

func (d *Decoder) nextLegacy(r *Record) bool {
	m := Batch(d.rest[:claimedSize(d.rest)])
	d.rest = d.rest[len(m):]
	d.left--
	var ok bool
	r.Key, r.Value, ok = m.legacyFields()
	r.Offset = d.baseOffset + StoredOffset(m)
	r.Headers = r.Headers[:0]
	if !ok || r.Offset <= d.previous || r.Offset > d.lastOffset {
		return d.fail(errMalformed)
	}
	d.previous = r.Offset
	r.Timestamp = m.MaxTimestamp()
	r.Stamped = true
	if d.appendTime {
		r.Timestamp = d.baseTime
	}
	return true
}

// firstWrappedOffset returns the first offset in a compressed v0 or v1 message. It has to decompress,
// because the header holds only the last offset.
func (b Batch) firstWrappedOffset() int64 {
	var d Decoder
	defer d.Release()
	d.Reset(b)
	if d.err != nil {
		return StoredOffset(b)
	}
	return min(d.previous+1, StoredOffset(b))
}
