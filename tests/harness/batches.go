package harness

import (
	endian "encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// EntryValue returns the value of a writer's nth record, from which a reader can tell both numbers.
func EntryValue(writer, n int) string {
	return fmt.Sprintf("%d %d %s", writer, n, strings.Repeat("x", n*37%200))
}

// AsBatches encodes count records of a writer, from the nth on, as batches of up to 20 records.
func AsBatches(writer, n, count int) (data []byte) {
	for end := n + count; n < end; {
		batch := kmsg.RecordBatch{FirstOffset: int64(n), Magic: 2, FirstTimestamp: 1, MaxTimestamp: 1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
		for ; n < end && batch.NumRecords < 20; n, batch.NumRecords = n+1, batch.NumRecords+1 {
			r := kmsg.Record{OffsetDelta: batch.NumRecords, Value: []byte(EntryValue(writer, n))}
			r.Length = int32(len(r.AppendTo(nil)) - 1)
			batch.Records, batch.LastOffsetDelta = r.AppendTo(batch.Records), batch.NumRecords
		}
		batch.Length = int32(len(batch.AppendTo(nil)) - 12)
		batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
		data = batch.AppendTo(data)
	}
	return data
}

// ProducedBatch returns one batch as a producer sends it. It has count records, at most 20,
// whose sequence numbers start at sequence.
func ProducedBatch(producer int64, epoch int16, sequence int32, count int, timestamp int64) []byte {
	var batch kmsg.RecordBatch
	_ = batch.ReadFrom(AsBatches(0, max(0, int(sequence)), count))
	batch.FirstOffset, batch.FirstTimestamp, batch.MaxTimestamp = 0, timestamp, timestamp
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = producer, epoch, sequence
	return withChecksum(batch.AppendTo(nil))
}

// TransactionalBatch is ProducedBatch for a producer that is in a transaction.
func TransactionalBatch(producer int64, epoch int16, sequence int32, count int, timestamp int64) []byte {
	const atFlags, transactional = 22, 0x10
	data := ProducedBatch(producer, epoch, sequence, count, timestamp)
	data[atFlags] |= transactional
	return withChecksum(data)
}

func withChecksum(data []byte) []byte {
	endian.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// ProduceRequest returns a request that appends one batch and waits for every replica.
func ProduceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}
