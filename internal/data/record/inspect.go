package record

import (
	"errors"
	"math"
)

// Contents is what decoding a whole batch shows.
type Contents struct {
	Built
	MaxTimestamp int64
	Keyless      bool // some record has no key
}

// Inspect checks a batch that comes from outside, down to each record.
func (d *Decoder) Inspect(b Batch) (Contents, error) {
	c := Contents{Built: Built{Size: len(b)}, MaxTimestamp: NoTimestamp}
	if err := b.Check(); err != nil {
		return c, err
	}
	var r Record
	d.Reset(b)
	first := d.previous + 1
	for d.Next(&r) {
		c.Add(&r)
		c.MaxTimestamp = max(c.MaxTimestamp, r.Timestamp)
		c.Keyless = c.Keyless || r.Key == nil
	}
	c.Span = d.lastOffset - first + 1
	if d.err == nil && (c.Span < 1 || c.Span > math.MaxInt32) {
		return c, errors.New("its offsets run backwards or too far")
	}
	return c, d.err
}

// SetMaxTimestamp sets the header's largest timestamp, and updates the CRC. Some producers fill it in
// wrongly, and time look-ups and retention rely on it.
func (b Batch) SetMaxTimestamp(timestamp int64) {
	if b.Magic() == 2 {
		be.PutUint64(b[atMaxTime:], uint64(timestamp))
		b.seal()
		return
	}
	be.PutUint64(b[atLegacyTime:], uint64(timestamp))
	sum := NewChecksum(b)
	sum.Add(b[sum.From:])
	be.PutUint32(b[atLegacyChecksum:], sum.sum)
}

// SetAppendTime gives all the batch's records one date, and marks that as the time of their append.
func (b Batch) SetAppendTime(timestamp int64) {
	if b.Magic() == 2 {
		b[atAttributes+1] |= flagLogAppendTime
	} else {
		b[atLegacyAttributes] |= flagLogAppendTime
	}
	b.SetMaxTimestamp(timestamp)
}

// LargestRecord returns the size of the batch's largest record, once it is decompressed.
func (d *Decoder) LargestRecord(b Batch) (size int) {
	d.Reset(b)
	for r := new(Record); d.Next(r); {
		size = max(size, bodySize(r, r.Timestamp-d.baseTime, r.Offset-d.baseOffset))
	}
	return size
}
