package engine

import (
	"math/rand/v2"
	"testing"
	"time"

	"topicfs/internal/data/record"
)

func TestSmallStepsBackMisorderNothing(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1024", "index.interval.bytes": "150"})
	random := rand.New(rand.NewPCG(1, 1))
	steps := []time.Duration{-10 * time.Second, -time.Second, -time.Millisecond, 0, time.Second, time.Hour, 400 * 24 * time.Hour}
	for round := range 60 {
		r.clock.Step(steps[random.IntN(len(steps))])
		r.fill(2)
		r.clock.Advance(time.Second)
		if round%10 == 0 {
			for deadline := time.Now().Add(time.Minute); r.p.durability.syncedEnd.Load() < r.p.End(); time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatal("a step of the clock put off flush.ms")
				}
			}
			r.stop()
			r.start()
		}
	}
	r.wantText(0, record.NoEnd, numbered(0, 120))
	records, err := r.records(0, record.NoEnd)
	must(t, err)
	for i, rec := range records[1:] {
		if before := records[i].Timestamp; rec.Timestamp < before {
			t.Fatalf("offset %d is dated %d, after one dated %d", rec.Offset, rec.Timestamp, before)
		} else if rec.Timestamp > before {
			offset, err := r.p.OffsetAt(t.Context(), before+1)
			must(t, err)
			wantEqual(t, "the offset at a time", offset, rec.Offset)
		}
	}
}
