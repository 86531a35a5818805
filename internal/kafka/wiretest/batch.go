// Package wiretest plays Kafka's clients against a partition, for tests. It encodes and decodes with
// franz-go, so that the product is not checked against itself.
package wiretest

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/record"
)

const (
	// NoProducer is the producer of a batch that is neither idempotent nor in a transaction.
	NoProducer = -1
	// FirstProducer is the lowest id that the listener gives out.
	FirstProducer = 1 << 62
)

// Batch is records that follow each other. Only their keys, values and timestamps count.
type Batch struct {
	Offset        int64
	Records       []record.Record
	Producer      int64
	Sequence      int32
	Transactional bool
	Compressed    bool
	isMarker      bool
}

// Marker returns the batch that ends a producer's transaction.
func Marker(offset, timestamp, producer int64, commits bool) Batch {
	marker := record.Record{Timestamp: timestamp, Key: make([]byte, 4), Value: make([]byte, 6)}
	if commits {
		marker.Key[3] = 1
	}
	return Batch{Offset: offset, Records: []record.Record{marker}, Producer: producer, Transactional: true, isMarker: true}
}

// Encode returns the batch in format v2.
func (b Batch) Encode() []byte {
	const transactional, control = 0x10, 0x20
	batch := kmsg.RecordBatch{
		Magic:           2,
		FirstOffset:     b.Offset,
		LastOffsetDelta: int32(len(b.Records) - 1),
		NumRecords:      int32(len(b.Records)),
		FirstTimestamp:  b.Records[0].Timestamp,
		MaxTimestamp:    b.Records[0].Timestamp,
		ProducerID:      b.Producer,
		FirstSequence:   b.Sequence,
	}
	for i, r := range b.Records {
		batch.MaxTimestamp = max(batch.MaxTimestamp, r.Timestamp)
		batch.Records = appendRecord(batch.Records, kmsg.Record{
			OffsetDelta:      int32(i),
			TimestampDelta64: r.Timestamp - batch.FirstTimestamp,
			Key:              r.Key,
			Value:            r.Value,
		})
	}
	if b.Compressed {
		compressed, codec := snappy.Compress(new(bytes.Buffer), batch.Records)
		batch.Records, batch.Attributes = compressed, int16(codec)
	}
	if b.Transactional {
		batch.Attributes |= transactional
	}
	if b.isMarker {
		batch.Attributes |= control
	}
	return seal(batch)
}

var snappy, _ = kgo.DefaultCompressor(kgo.SnappyCompression()) // it refuses only unknown codecs

func appendRecord(dst []byte, r kmsg.Record) []byte {
	r.Length = int32(len(r.AppendTo(nil)) - 1) // a length of zero takes one byte
	return r.AppendTo(dst)
}

// seal encodes a batch, with its length and its checksum.
func seal(batch kmsg.RecordBatch) []byte {
	const atLength, afterLength, atChecksum, afterChecksum = 8, 12, 17, 21
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[atLength:], uint32(len(raw)-afterLength))
	binary.BigEndian.PutUint32(raw[atChecksum:], crc32.Checksum(raw[afterChecksum:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}
