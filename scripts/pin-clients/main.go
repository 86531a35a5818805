// Command pin-clients writes the part of a release's pinned data that a shell
// cannot: an idempotent producer's batches, groups' offsets, and transactions.
// scripts/pin-release runs it.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstTimestamp is the date of each partition's first record. Later ones are a second apart.
const firstTimestamp = 1700000000000

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: pin-clients MOUNTPOINT HOST:PORT")
	}
	mountpoint, address := os.Args[1], os.Args[2]
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic("produced"))
	check(err)
	defer client.Close()

	produce(ctx, client, mountpoint+"/produced/0")
	commit(ctx, client, "billing", 3)
	commit(ctx, client, "my app", 1)
	transact(mountpoint + "/transactions/0")
}

// produce leaves one producer's batches in a sealed segment and in the active one.
func produce(ctx context.Context, client *kgo.Client, partition string) {
	for i := range int64(4) {
		if i == 2 {
			appendTo(partition+"/ctl", []byte("roll\n"))
		}
		record := kgo.KeyStringRecord(fmt.Sprint("k", i), fmt.Sprint("produced ", i))
		record.Timestamp = time.UnixMilli(firstTimestamp + i*1000)
		check(client.ProduceSync(ctx, record).FirstErr())
	}
}

func commit(ctx context.Context, client *kgo.Client, group string, offset int64) {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: "produced", At: offset, LeaderEpoch: -1, Metadata: "note of " + group})
	check(kadm.NewClient(client).CommitAllOffsets(ctx, group, offsets))
}

// transact copies in two transactions that overlap, and that both cross the end of a segment.
// The listener refuses transactions, so only a copy can bring them.
func transact(partition string) {
	const committer, aborter = 7, 8
	const abortMarker, commitMarker = "\x00\x00\x00\x00", "\x00\x00\x00\x01"
	replica := partition + "/log.replica"
	appendTo(replica, dataBatch(0, committer, 0, "shared", "committed"))
	appendTo(replica, dataBatch(1, aborter, 0, "shared", "aborted"))
	appendTo(partition+"/ctl", []byte("roll\n"))
	appendTo(replica, dataBatch(2, aborter, 1, "lost", "aborted too"))
	appendTo(replica, dataBatch(3, committer, 1, "kept", "committed too"))
	appendTo(replica, markerBatch(4, aborter, abortMarker))
	appendTo(replica, markerBatch(5, committer, commitMarker))
}

// These are bits of a batch's attributes.
const (
	transactional = 1 << 4
	control       = 1 << 5
)

func dataBatch(offset, producer int64, sequence int32, key, value string) []byte {
	header := kmsg.RecordBatch{FirstOffset: offset, Attributes: transactional, ProducerID: producer, FirstSequence: sequence}
	return encode(header, kmsg.Record{Key: []byte(key), Value: []byte(value)})
}

func markerBatch(offset, producer int64, marker string) []byte {
	header := kmsg.RecordBatch{FirstOffset: offset, Attributes: transactional | control, ProducerID: producer, FirstSequence: -1}
	versionAndEpoch := make([]byte, 6)
	return encode(header, kmsg.Record{Key: []byte(marker), Value: versionAndEpoch})
}

// encode completes a batch of one record, which must be shorter than 64 bytes so that its length takes one byte.
func encode(batch kmsg.RecordBatch, record kmsg.Record) []byte {
	const lengthEnd, crcStart, crcEnd = 12, 17, 21
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch.Magic = 2
	batch.FirstTimestamp = firstTimestamp + batch.FirstOffset*1000
	batch.MaxTimestamp = batch.FirstTimestamp
	batch.NumRecords = 1
	batch.Records = record.AppendTo(nil)
	batch.Length = int32(len(batch.AppendTo(nil)) - lengthEnd)
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[crcStart:], crc32.Checksum(data[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func appendTo(path string, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	check(err)
	_, err = file.Write(data)
	check(err)
	check(file.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
