package partition_test

import (
	"math/rand/v2"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/record"
)

func TestSmallStepsBackMisorderNothing(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1024", "index.interval.bytes": "150"})
	random := rand.New(rand.NewPCG(1, 1))
	steps := []time.Duration{-10 * time.Second, -time.Second, -time.Millisecond, 0, time.Second, time.Hour, 400 * 24 * time.Hour}
	for round := range 60 {
		r.Clock.Step(steps[random.IntN(len(steps))])
		r.Fill(2)
		r.Clock.Advance(time.Second)
		if round%10 == 0 {
			WantEqual(t, "unsynced bytes once flush.ms is over", r.Partition.Meters().UnsyncedBytes, 0)
			r.Stop()
			r.Start()
		}
	}
	r.WantText(0, record.NoEnd, Numbered(0, 120))
	records, err := r.Records(0, record.NoEnd)
	Must(t, err)
	for i, rec := range records[1:] {
		if before := records[i].Timestamp; rec.Timestamp < before {
			t.Fatalf("offset %d is dated %d, after one dated %d", rec.Offset, rec.Timestamp, before)
		} else if rec.Timestamp > before {
			offset, err := r.Partition.OffsetAt(t.Context(), before+1)
			Must(t, err)
			WantEqual(t, "the offset at a time", offset, rec.Offset)
		}
	}
}
