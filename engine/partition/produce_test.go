package partition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/admit"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

func dated(timestamps ...int64) (records []record.Record) {
	for _, timestamp := range timestamps {
		records = append(records, record.Record{Timestamp: timestamp, Value: []byte(strings.Repeat("x", 100))})
	}
	return records
}

func produce(r *Rig, producer int64, sequence int32, timestamps ...int64) (partition.Receipt, error) {
	return r.Partition.Produce(r.T.Context(), wiretest.Batch{Producer: producer, Sequence: sequence, Records: dated(timestamps...)}.Encode())
}

func storedTimes(r *Rig, period record.Period) (timestamps []int64) {
	reader, err := view.NewRecordReader(r.Partition, record.Range{To: record.NoEnd, Period: period})
	Must(r.T, err)
	defer reader.Close()
	for next, err := reader.Next(r.T.Context()); err == nil; next, err = reader.Next(r.T.Context()) {
		timestamps = append(timestamps, next.Timestamp)
	}
	return timestamps
}

func TestBrokersProducerGoesOnAndItsRetryIsStoredOnce(t *testing.T) {
	r := NewRig(t, nil)
	_, _, err := r.Partition.AppendCopy(wiretest.Batch{Producer: 1000, Sequence: 40, Records: dated(5, 6)}.Encode())
	Must(t, err)
	Must(t, r.Partition.Roll())
	r.NowAndAfterRestarts(func() {
		for sequence, want := range map[int32]int64{40: 0, 42: 2} {
			receipt, err := produce(r, 1000, sequence, 5, 6)
			Must(t, err)
			WantEqual(t, "the offset", receipt.Offset, want)
		}
		WantEqual(t, "the end", r.Partition.End(), 4)
		// The stored batch may have been sent to another partition, so this must not pass for its retry.
		WantError(t, ErrorOf(produce(r, 1000, 40, 7, 8)), partition.ErrOutOfOrder)
	})
}

func TestRetryIsKnownInAnOldSegmentThatHasNoSummary(t *testing.T) {
	r := NewRig(t, nil)
	Must(t, ErrorOf(produce(r, wiretest.FirstProducer, 0, 5)))
	Must(t, r.Partition.Roll())
	r.Stop()
	first := filepath.Join(r.Dir, "events-0", datadir.SegmentName(0))
	Must(t, os.Remove(first+datadir.SummarySuffix))
	Must(t, os.Chtimes(first+datadir.LogSuffix, Epoch, Epoch))
	r.Clock.Step(30 * 24 * time.Hour)
	r.Start()
	receipt, err := produce(r, wiretest.FirstProducer, 0, 5)
	Must(t, err)
	WantEqual(t, "the offset", receipt.Offset, 0)
}

func TestLogAppendTimeDatesEveryNewRecord(t *testing.T) {
	r := NewRig(t, Config{"message.timestamp.type": "LogAppendTime"})
	now := Epoch.UnixMilli()
	receipt, err := produce(r, wiretest.FirstProducer, 0, 5, 2*now)
	Must(t, err)
	WantEqual(t, "the answer", receipt, partition.Receipt{Offset: 0, Time: now})
	r.Clock.Advance(time.Millisecond)
	Must(t, ErrorOf(r.Partition.Append(dated(2*now)...)))
	_, _, err = r.Partition.AppendBatches(wiretest.Batch{Producer: -1, Records: dated(7)}.Encode())
	Must(t, err)
	r.NowAndAfterRestarts(func() {
		WantSlice(t, "the dates", storedTimes(r, record.Period{Since: now, Until: now + 2}), []int64{now, now, now + 1, now + 1})
		again, err := produce(r, wiretest.FirstProducer, 0, 5, 2*now)
		Must(t, err)
		WantEqual(t, "the answer to a retry", again, receipt)
	})
}

func TestRecordsFromTooLongAgoAreRefused(t *testing.T) {
	r := NewRig(t, Config{"message.timestamp.before.max.ms": "10"})
	now := Epoch.UnixMilli()
	WantError(t, ErrorOf(produce(r, -1, -1, now, now-11)), admit.ErrTimestamp)
	WantError(t, ErrorOf(r.Partition.Append(dated(now-11)...)), admit.ErrTimestamp)
	Must(t, ErrorOf(produce(r, -1, -1, now, now-10)))
}

func TestCompressedRecordsHaveALimitOfTheirOwn(t *testing.T) {
	r := NewRig(t, Config{"max.decompressed.message.bytes": "100"})
	send := func(size int, isCompressed bool) error {
		batch := wiretest.Batch{Producer: -1, Records: []record.Record{{Value: make([]byte, size)}}, Compressed: isCompressed}
		return ErrorOf(r.Partition.Produce(t.Context(), batch.Encode()))
	}
	Must(t, send(93, true))
	Must(t, send(94, false))
	WantError(t, send(94, true), syscall.EINVAL)
}

func TestProducedBatchGetsTheTopicsCodec(t *testing.T) {
	for setting, want := range map[string]string{"producer": "snappy", "zstd": "zstd", "uncompressed": "none"} {
		r := NewRig(t, Config{"compression.type": setting})
		for range 2 {
			batch := wiretest.Batch{Producer: 1000, Records: dated(5, 4, 6), Compressed: true}.Encode()
			Must(t, ErrorOf(r.Partition.Produce(t.Context(), batch)))
		}
		for stored, err := range r.Partition.Batches(t.Context(), record.Offsets(0, record.NoEnd)) {
			Must(t, err)
			WantEqual(t, "the codec under "+setting, stored.Codec, want)
		}
		WantSlice(t, "the dates", storedTimes(r, record.AllTime), []int64{5, 4, 6})
	}
}

func TestNewestIsTheFirstRecordWithTheLargestTimestampThatIsLeft(t *testing.T) {
	r := NewRig(t, nil)
	for _, timestamps := range [][]int64{{1, 9, 9, 3, 7}, {2}, nil, {4, 8, 8}, {8}, nil, {5}} {
		Must(t, ErrorOf(r.Partition.Append(dated(timestamps...)...)))
		if timestamps == nil {
			Must(t, r.Partition.Roll())
		}
	}
	for start, want := range [][2]int64{{1, 9}, {1, 9}, {2, 9}, {7, 8}, {7, 8}, {7, 8}, {7, 8}, {7, 8}, {8, 8}, {9, 8}, {10, 5}, {-1, -1}} {
		Must(t, r.Partition.DeleteBefore(int64(start)))
		offset, timestamp, err := r.Partition.Newest(t.Context())
		Must(t, err)
		WantEqual(t, fmt.Sprint("the newest from ", start), [2]int64{offset, timestamp}, want)
	}
}

// Kafka's cleaner leaves the largest timestamp in a batch that it has emptied.
func TestNewestPassesOverTheDateOfAnEmptyBatch(t *testing.T) {
	r := NewRig(t, nil)
	Must(t, ErrorOf(r.Partition.Append(dated(3, 7)...)))
	Must(t, r.Partition.Roll())
	emptied := record.Empty(2, false)
	emptied.SetMaxTimestamp(9)
	_, _, err := r.Partition.AppendReplica(emptied)
	Must(t, err)
	Must(t, ErrorOf(r.Partition.Append(dated(7, 5)...)))
	offset, timestamp, err := r.Partition.Newest(t.Context())
	Must(t, err)
	WantEqual(t, "the newest", [2]int64{offset, timestamp}, [2]int64{1, 7})
}

func TestFetchGivesAnEmptyBatchOnlyAloneAtTheEndOfTheLog(t *testing.T) {
	r := NewRig(t, nil)
	sizes := map[int64]int{}
	for offset, isEmpty := range []bool{true, false, true, true, false, true} {
		batch := record.Empty(int64(offset), false)
		if !isEmpty {
			batch = wiretest.Batch{Offset: int64(offset), Producer: -1, Records: dated(5)}.Encode()
		}
		_, _, err := r.Partition.AppendReplica(batch)
		Must(t, err)
		if offset == 2 {
			Must(t, r.Partition.Roll())
		}
		sizes[int64(offset)] = len(batch)
	}
	for from, want := range []int64{1, 1, 4, 4, 4, 5} {
		fetched, err := r.Partition.Fetch(t.Context(), segment.Want{Offset: int64(from), Bytes: 1 << 20})
		Must(t, err)
		WantEqual(t, fmt.Sprint("the bytes from ", from), fetched.Size, sizes[want])
		fetched.Release()
	}
}

// BenchmarkNewProducer shows that a producer's first batch costs the same however many segments there are.
func BenchmarkNewProducer(b *testing.B) {
	for _, segments := range []int{1, 2000} {
		b.Run(fmt.Sprint(segments, " segments"), func(b *testing.B) {
			r := NewRigIn(b, b.TempDir(), engine.Options{}, nil)
			for i := range segments {
				Must(b, ErrorOf(produce(r, int64(i), 0, 5)))
				Must(b, r.Partition.Roll())
			}
			for id := int64(wiretest.FirstProducer); b.Loop(); id++ {
				Must(b, ErrorOf(produce(r, id, 0, 5)))
			}
		})
	}
}
