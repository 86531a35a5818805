package view_test

import (
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func TestOvertakenReadersStopInsideABatch(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"file.delete.delay.ms": "1000"})
	_, _, err := r.Partition.AppendLines([]byte(Numbered(0, 10)))
	Must(t, err)
	reader, err := view.NewRecordReader(r.Partition, record.Offsets(0, record.NoEnd))
	Must(t, err)
	defer reader.Close()
	reads := []func() error{func() error {
		_, err := reader.Next(t.Context())
		return err
	}}
	for format, size := range map[string]int{"text": len(Numbered(0, 1)), "jsonl": 3, "batches": 3} {
		stream, err := view.NewStream(r.Partition, format, record.Offsets(0, record.NoEnd))
		Must(t, err)
		defer stream.Close()
		reads = append(reads, func() error {
			_, err := stream.Read(t.Context(), make([]byte, size))
			return err
		})
	}
	wantAll := func(want error) {
		t.Helper()
		for _, read := range reads {
			WantError(t, read(), want)
		}
	}
	wantAll(nil)
	Must(t, r.Partition.DeleteBefore(10))
	wantAll(nil)
	r.Clock.Advance(time.Second)
	wantAll(syscall.ESTALE)
	wantAll(syscall.ESTALE)
}

func TestNothingReadsOrWaitsAfterTheStoreHasClosed(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	_, err := r.Topic.CreatePartition(1)
	Must(t, err)
	r.Stop()
	for _, opts := range []engine.Options{{}, {ReadOnly: true}} {
		r.StartWith(opts)
		follower, err := view.NewRecordReader(r.Partition, record.Offsets(1, record.NoEnd))
		Must(t, err)
		r.Stop()
		select {
		case <-r.Partition.Changed():
		default:
			t.Error("a follower would wait for ever")
		}
		_, err = follower.Next(t.Context())
		WantError(t, err, syscall.EIO)
		if p, err := r.Topic.Partition(t.Context(), 1); err == nil {
			_, err = view.NewRecordReader(p, record.Offsets(0, record.NoEnd))
			WantError(t, err, syscall.EIO)
		}
	}
}

func TestASecondCloseLeavesOtherReadersAlone(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(2)
	v, err := view.New(t.Context(), r.Partition, "text", record.Offsets(0, record.NoEnd))
	Must(t, err)
	first, err := v.Open()
	Must(t, err)
	second, err := v.Open()
	Must(t, err)
	defer second.Close()
	first.Close()
	first.Close()
	Must(t, r.Partition.DeleteBefore(2))
	_, err = second.ReadAt(t.Context(), make([]byte, 1), 0)
	Must(t, err)
	_, err = first.ReadAt(t.Context(), make([]byte, 1), 0)
	WantError(t, err, syscall.EBADF)
}
