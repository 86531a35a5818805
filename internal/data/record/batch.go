// Package record encodes and decodes Kafka's batches. It does no I/O.
//
// A v2 batch, big-endian:
//
//	 0 base offset   8 length    12 leader epoch  16 magic  17 CRC-32C
//	21 attributes   23 last offset delta          27 base timestamp
//	35 max timestamp             43 producer id   51 producer epoch
//	53 base sequence             57 record count  61 records
//
// The checksum runs from the attributes to the end, so a batch can be given
// its offset without being encoded again.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"topicfs/internal/data/vector"
)

const (
	atLength        = 8
	atLeaderEpoch   = 12
	atMagic         = 16
	atChecksum      = 17
	atAttributes    = 21
	atLastDelta     = 23
	atBaseTime      = 27
	atMaxTime       = 35
	atProducerID    = 43
	atProducerEpoch = 51
	atSequence      = 53
	atCount         = 57
	lengthExcludes  = 12

	// PrefixSize is how much of a batch Size needs.
	PrefixSize = 17
	// HeaderSize is the size of a v2 batch with no records.
	HeaderSize = 61
	// MaxSize bounds a batch, both as stored and when inflated.
	MaxSize = 64 << 20
	// NoTimestamp is the timestamp of a record that has none.
	NoTimestamp = -1

	codecBits         = 0x07
	flagLogAppendTime = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// ErrChecksum means that a batch's bytes do not match its CRC.
	ErrChecksum = errors.New("its checksum is wrong")
)

// Batch is the stored bytes of one batch, exactly as long as Size says.
type Batch []byte

// Size returns the length of the batch that starts with prefix.
func Size(prefix []byte) (int, error) {
	if !Plausible(prefix) {
		return 0, fmt.Errorf("its header is none of Kafka's (magic %d, length %d)", prefix[atMagic], claimedSize(prefix))
	}
	return int(claimedSize(prefix)), nil
}

// Plausible reports whether a batch could start with prefix.
func Plausible(prefix []byte) bool {
	size := claimedSize(prefix)
	magic := int64(prefix[atMagic])
	return size <= MaxSize && (magic == 2 && size >= HeaderSize || magic < 2 && size >= minLegacySize+8*magic)
}

// Split returns the batch that data starts with, if all of it is there.
func Split(data []byte) (Batch, bool) {
	if len(data) < PrefixSize || !Plausible(data) || claimedSize(data) > int64(len(data)) {
		return nil, false
	}
	return data[:claimedSize(data)], true
}

func claimedSize(prefix []byte) int64 {
	return int64(int32(be.Uint32(prefix[atLength:]))) + lengthExcludes
}

// StoredOffset returns the offset field of the batch that starts with prefix.
func StoredOffset(prefix []byte) int64 { return int64(be.Uint64(prefix)) }

// Checksum computes a batch's CRC over bytes that arrive in pieces. It is not safe for concurrent use.
type Checksum struct {
	// From is where in the batch the covered bytes start.
	From      int
	table     *crc32.Table
	sum, want uint32
}

// ChecksumPrefixSize is how much of a batch NewChecksum needs.
const ChecksumPrefixSize = atAttributes

// NewChecksum starts the checksum of the batch that starts with prefix.
func NewChecksum(prefix []byte) Checksum {
	if prefix[atMagic] < 2 {
		return Checksum{From: atMagic, table: crc32.IEEETable, want: be.Uint32(prefix[atLegacyChecksum:])}
	}
	return Checksum{From: atAttributes, table: castagnoli, want: be.Uint32(prefix[atChecksum:])}
}

// Add takes the next covered bytes.
func (c *Checksum) Add(p []byte) {
	if c.table == castagnoli {
		c.sum = addToCRC(c.sum, p)
	} else {
		c.sum = crc32.Update(c.sum, c.table, p)
	}
}

func addToCRC(crc uint32, p []byte) uint32 {
	crc, read := vector.AddToCRC(crc, p)
	return crc32.Update(crc, castagnoli, p[read:])
}

// Matches reports whether the bytes so far have the batch's CRC.
func (c *Checksum) Matches() bool { return c.sum == c.want }

// Check verifies the CRC.
func (b Batch) Check() error {
	c := NewChecksum(b)
	c.Add(b[c.From:])
	if !c.Matches() {
		return ErrChecksum
	}
	return nil
}

// Magic is the version of the batch's format.
func (b Batch) Magic() byte { return b[atMagic] }

func (b Batch) attributes() uint16 {
	if b.Magic() < 2 {
		return uint16(b[atLegacyAttributes])
	}
	return be.Uint16(b[atAttributes:])
}

// lastDelta is how far the last offset lies beyond the offset field. It is 0 in formats v0 and v1, whose
// offset field is the last offset.
func (b Batch) lastDelta() int64 {
	if b.Magic() < 2 {
		return 0
	}
	return int64(int32(be.Uint32(b[atLastDelta:])))
}

// Codec is how the batch is compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecBits) }

// Count is how many records a v2 batch says it has.
func (b Batch) Count() int32 { return int32(be.Uint32(b[atCount:])) }

// FirstOffset is the lowest offset that the batch covers.
func (b Batch) FirstOffset() int64 {
	if b.Magic() < 2 && b.Codec() != None {
		return b.firstWrappedOffset()
	}
	return StoredOffset(b)
}

// LastOffset is the highest offset that the batch covers.
func (b Batch) LastOffset() int64 { return StoredOffset(b) + b.lastDelta() }

// MaxTimestamp is the largest timestamp of the batch's records.
func (b Batch) MaxTimestamp() int64 {
	switch b.Magic() {
	case 0:
		return NoTimestamp
	case 1:
		return int64(be.Uint64(b[atLegacyTime:]))
	}
	if timestamp := int64(be.Uint64(b[atMaxTime:])); timestamp != 0 || b.Count() != 0 {
		return timestamp
	}
	return NoTimestamp // The 0 that Empty writes is there for Kafka's sake, and is no date.
}

// BaseTimestamp is what the timestamps of a v2 batch's records count from. A producer gives that of its first record.
func (b Batch) BaseTimestamp() int64 { return int64(be.Uint64(b[atBaseTime:])) }

// SetLastOffset renumbers the batch so that its last offset is offset.
func (b Batch) SetLastOffset(offset int64) { be.PutUint64(b, uint64(offset-b.lastDelta())) }

// seal fills in the length and the checksum of a v2 batch.
func (b Batch) seal() {
	be.PutUint32(b[atLength:], uint32(len(b)-lengthExcludes))
	be.PutUint32(b[atChecksum:], addToCRC(0, b[atAttributes:]))
}
