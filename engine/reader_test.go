package engine

import (
	"syscall"
	"testing"
	"time"
)

func TestOvertakenReadersStopInsideABatch(t *testing.T) {
	r := newRig(t, config{"file.delete.delay.ms": "1000"})
	_, _, err := r.p.AppendLines([]byte(numbered(0, 10)))
	must(t, err)
	reader, err := r.p.NewReader(0, NoEnd)
	must(t, err)
	defer reader.Close()
	reads := []func() error{func() error { _, err := reader.Next(t.Context()); return err }}
	for format, size := range map[string]int{"text": len(numbered(0, 1)), "jsonl": 3, "batches": 3} {
		stream, err := r.p.NewStream(format, 0, NoEnd)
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
