package engine

import (
	"syscall"
	"testing"
	"time"

	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func TestOvertakenReadersStopInsideABatch(t *testing.T) {
	r := newRig(t, config{"file.delete.delay.ms": "1000"})
	_, _, err := r.p.AppendLines([]byte(numbered(0, 10)))
	must(t, err)
	reader, err := view.NewRecordReader(r.p, record.Offsets(0, record.NoEnd))
	must(t, err)
	defer reader.Close()
	reads := []func() error{func() error { _, err := reader.Next(t.Context()); return err }}
	for format, size := range map[string]int{"text": len(numbered(0, 1)), "jsonl": 3, "batches": 3} {
		stream, err := view.NewStream(r.p, format, record.Offsets(0, record.NoEnd))
		must(t, err)
		defer stream.Close()
		reads = append(reads, func() error { _, err := stream.Read(t.Context(), make([]byte, size)); return err })
	}
	wantAll := func(want error) {
		t.Helper()
		for _, read := range reads {
			wantError(t, read(), want)
		}
	}
	wantAll(nil)
	must(t, r.p.DeleteBefore(10))
	wantAll(nil)
	r.clock.Advance(time.Second)
	wantAll(syscall.ESTALE)
	wantAll(syscall.ESTALE)
}

func TestNothingReadsOrWaitsAfterTheStoreHasClosed(t *testing.T) {
	r := newRig(t, nil)
	r.fill(1)
	_, err := r.topic.CreatePartition(1)
	must(t, err)
	r.stop()
	for _, opts := range []Options{{}, {ReadOnly: true}} {
		r.startWith(opts)
		follower, err := view.NewRecordReader(r.p, record.Offsets(1, record.NoEnd))
		must(t, err)
		r.stop()
		select {
		case <-r.p.Changed():
		default:
			t.Error("a follower would wait for ever")
		}
		_, err = follower.Next(t.Context())
		wantError(t, err, syscall.EIO)
		if p, err := r.topic.Partition(t.Context(), 1); err == nil {
			_, err = view.NewRecordReader(p, record.Offsets(0, record.NoEnd))
			wantError(t, err, syscall.EIO)
		}
	}
}

func TestASecondCloseLeavesOtherReadersAlone(t *testing.T) {
	r := newRig(t, nil)
	r.fill(2)
	view, err := view.New(t.Context(), r.p, "text", record.Offsets(0, record.NoEnd))
	must(t, err)
	first, err := view.Open()
	must(t, err)
	second, err := view.Open()
	must(t, err)
	defer second.Close()
	first.Close()
	first.Close()
	must(t, r.p.DeleteBefore(2))
	_, err = second.ReadAt(t.Context(), make([]byte, 1), 0)
	must(t, err)
	_, err = first.ReadAt(t.Context(), make([]byte, 1), 0)
	wantError(t, err, syscall.EBADF)
}
