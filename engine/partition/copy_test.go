package partition_test

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func TestCopyOfEachGoldenCase(t *testing.T) {
	t.Parallel()
	EachGoldenCase(t, func(t *testing.T, b BrokerRig) {
		b.Reopen(engine.Options{ReadOnly: true})
		start, end := b.Partition.Start(), b.Partition.End()
		b.Reopen(engine.Options{ReadOnly: true, ReadUncommitted: true})
		all := b.Batches(start)
		r := NewRig(t, Config{"segment.bytes": "8192"})
		first, _ := record.Split(all)
		Must(t, r.Partition.StartAt(min(start, first.FirstOffset())))

		cut := all[:len(all)/2]
		whole := 0
		for b, ok := record.Split(cut); ok; b, ok = record.Split(cut[whole:]) {
			whole += len(b)
		}
		size, _, err := r.Partition.AppendReplica(cut)
		WantEqual(t, "bytes dealt with", size, whole)
		WantEqual(t, "a cut inside a batch is refused", errors.Is(err, syscall.EINVAL), whole < len(cut))
		r.Kill()
		r.Start()
		r.CopyIn(b.Batches(max(start, r.Partition.LogEnd())))
		r.CopyIn(all)
		Must(t, r.Partition.StartAt(start))
		r.NowAndAfterRestarts(func() {
			r.WantBounds(start, end)
			WantEqual(t, "the log's end", r.Partition.LogEnd(), b.Partition.LogEnd())
			r.WantRecords(b.Committed(), 211)
		})
		r.StartWith(engine.Options{ReadUncommitted: true})
		WantEqual(t, "the batches are the same", bytes.Equal(r.Batches(start), all), true)
	})
}

// threeBatches has the offsets 0 to 3, 4 to 7 and 8 to 11.
func threeBatches(t *testing.T) *Rig {
	r := NewRig(t, nil)
	for from := int64(0); from < 12; from += 4 {
		_, _, err := r.Partition.AppendLines([]byte(Numbered(from, from+4)))
		Must(t, err)
	}
	return r
}

func TestCopyRefusesToDiverge(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(5)
	r.AppendTo(r.Partition, "k=other")
	_, count, err := r.Partition.AppendReplica(threeBatches(t).Batches(0))
	WantError(t, err, syscall.EINVAL)
	WantEqual(t, "batches dealt with", count, 1)
	r.NowAndAfterRestarts(func() { r.WantText(0, record.NoEnd, Numbered(0, 5)+"other\n") })
}

func TestStartAtInsideABatch(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	Must(t, r.Partition.StartAt(4))
	r.CopyIn(threeBatches(t).Batches(6))
	Must(t, r.Partition.StartAt(6))
	r.NowAndAfterRestarts(func() {
		r.WantBounds(6, 12)
		r.WantText(6, record.NoEnd, Numbered(6, 12))
	})
}

func TestStartAtPastTheEnd(t *testing.T) {
	t.Parallel()
	for _, offset := range []int64{50, 1 << 40} {
		for _, open := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d, open transaction %t", offset, open), func(t *testing.T) {
				r := NewRig(t, nil)
				r.Fill(2)
				if open {
					r.Transact(7, false, "never", "committed")
				}
				follower, err := view.NewRecordReader(r.Partition, record.Offsets(2, record.NoEnd))
				Must(t, err)
				WantError(t, r.Partition.StartAt(record.NoEnd), syscall.EINVAL)
				Must(t, r.Partition.StartAt(offset))
				r.Fill(2)
				_, err = follower.Next(t.Context())
				WantError(t, err, syscall.ESTALE)
				follower.Close()
				r.NowAndAfterRestarts(func() {
					r.WantBounds(offset, offset+2)
					r.WantText(offset, record.NoEnd, Numbered(offset, offset+2))
					WantSlice(t, "segments", r.Bases(), []int64{offset})
				})
			})
		}
	}
}

func TestStartAtInsideAnOpenTransactionKeepsItOpen(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Transact(7, false, "a", "1")
	r.Transact(7, false, "b", "2")
	Must(t, r.Partition.StartAt(1))
	r.NowAndAfterRestarts(func() { r.WantBounds(1, 1) })
	r.Start()
	r.Transact(7, true, "\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00")
	r.WantText(1, record.NoEnd, "2\n")
}

func TestCopySkipsOnlyRecordsThatItHas(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(5)
	_, _, err := r.Partition.AppendLines([]byte("mine\nmine\nmine\n"))
	Must(t, err)
	_, count, err := r.Partition.AppendReplica(threeBatches(t).Batches(0))
	WantError(t, err, syscall.EINVAL)
	WantEqual(t, "batches dealt with", count, 1)
	r.WantBounds(0, 8)
}

func TestCopyNeverDeletesAnAppendThatRacesIt(t *testing.T) {
	t.Parallel()
	later := threeBatches(t).Batches(8)
	r := NewRig(t, nil)
	for number := 1; number < Sized(200, 50); number++ {
		var err error
		r.Partition, err = r.Topic.CreatePartition(number)
		Must(t, err)
		appended := make(chan error)
		go func() {
			_, err := r.Partition.Append(record.Record{Value: []byte("mine")})
			appended <- err
		}()
		if number%2 == 0 {
			runtime.Gosched()
		}
		_, _, err = r.Partition.AppendCopy(later)
		Must(t, errors.Join(err, <-appended))
		if r.Partition.Start() == 0 {
			r.WantText(0, record.NoEnd, "mine\n"+Numbered(8, 12))
		} else {
			r.WantText(8, record.NoEnd, Numbered(8, 12)+"mine\n")
		}
	}
}

func TestOpenTransactionRefusesTheAppendsThatItWouldHide(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Transact(7, false, "never", "committed")
	_, appendErr := r.Partition.Append(record.Record{})
	_, _, linesErr := r.Partition.AppendLines([]byte("mine\n"))
	_, _, batchesErr := r.Partition.AppendBatches(threeBatches(t).Batches(0))
	for _, err := range []error{appendErr, linesErr, batchesErr, r.Partition.CheckAppend(record.Record{})} {
		WantError(t, err, syscall.EBUSY)
	}
	Must(t, r.Partition.AbortTransactions())
	r.Fill(1)
	r.NowAndAfterRestarts(func() { r.WantText(0, record.NoEnd, Numbered(2, 3)) })
}
