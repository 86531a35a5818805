package record

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

// Record is one entry of a partition. A nil Key or Value is null, which differs
// from empty.
type Record struct {
	// Offset is ignored on append.
	Offset int64
	// Timestamp is in epoch milliseconds, or -1 for none. On append, zero means
	// the time of the append, unless Stamped is set.
	Timestamp int64
	Key       []byte
	Value     []byte
	Headers   []Header
	// Stamped says that Timestamp is meant even if it is zero.
	Stamped bool
	// Partition is the number of the partition that it was read from. It is ignored on append.
	Partition int32
	// Topic is the name of that partition's topic. It is ignored on append.
	Topic string
}

// Header is a named value that travels with a record.
type Header struct {
	Key   []byte
	Value []byte
}

// Equal reports whether two records have the same offset, timestamp, key, value and headers.
func (r *Record) Equal(other *Record) bool {
	isSameHeader := func(a, b Header) bool { return isSameField(a.Key, b.Key) && isSameField(a.Value, b.Value) }
	return r.Offset == other.Offset && r.Timestamp == other.Timestamp && isSameField(r.Key, other.Key) &&
		isSameField(r.Value, other.Value) && slices.EqualFunc(r.Headers, other.Headers, isSameHeader)
}

func isSameField(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// Tally counts records and their bytes, which is enough to give their size in the text and kv formats.
type Tally struct {
	Records, KeyBytes, ValueBytes, NullValues int64
	Dates                                     Dates
}

// Add counts r.
func (t *Tally) Add(r *Record) { t.addDated(r, r.Timestamp) }

func (t *Tally) addDated(r *Record, timestamp int64) {
	t.Dates.Add(timestamp)
	t.Records++
	t.KeyBytes += int64(len(r.Key))
	t.ValueBytes += int64(len(r.Value))
	if r.Value == nil {
		t.NullValues++
	}
}

func varintSize(v int64) int {
	return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7
}

// fieldSize is the encoded size of a key or a value. Null's length of -1 takes one byte, as 0 does.
func fieldSize(field []byte) int { return varintSize(int64(len(field))) + len(field) }

func appendField(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

// bodySize is the encoded size of r, less its leading length.
func bodySize(r *Record, timeDelta, offsetDelta int64) int {
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) +
		fieldSize(r.Key) + fieldSize(r.Value) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(h.Key) + fieldSize(h.Value)
	}
	return size
}

func appendRecord(dst []byte, r *Record, body int, timeDelta, offsetDelta int64) []byte {
	dst = append(binary.AppendVarint(dst, int64(body)), 0)
	dst = binary.AppendVarint(dst, timeDelta)
	dst = binary.AppendVarint(dst, offsetDelta)
	dst = appendField(appendField(dst, r.Key), r.Value)
	dst = binary.AppendVarint(dst, int64(len(r.Headers)))
	for _, h := range r.Headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = appendField(dst, h.Value)
	}
	return dst
}
