package partition_test

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestRollBySize(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1100"})
	r.Fill(23)
	WantSlice(t, "segments", r.Bases(), []int64{0, 11, 22})
	WantEqual(t, "a full segment's size", len(r.ReadFile(r.SegmentFile(0, datadir.LogSuffix))), 11*NumberedBatchSize)

	_, _, err := r.Partition.AppendLines([]byte(Numbered(23, 1000)))
	Must(t, err)
	for _, path := range r.Files(datadir.LogSuffix) {
		if size := len(r.ReadFile(path)); size > 1100 {
			t.Errorf("one large append made %s %d bytes long", path, size)
		}
	}
	r.WantText(0, record.NoEnd, Numbered(0, 1000))
}

func TestRecordLargerThanASegmentGetsItsOwn(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1024"})
	lines := "a\n" + strings.Repeat("b", 3000) + "\nc\n"
	_, _, err := r.Partition.AppendLines([]byte(lines))
	Must(t, err)
	WantSlice(t, "segments", r.Bases(), []int64{0, 1, 2})
	r.WantText(0, record.NoEnd, lines)
}

func TestRollByAgeSurvivesARestart(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.ms": "1m"})
	r.Fill(1)
	r.Stop()
	r.Clock.Advance(time.Minute)
	r.Start()
	r.Fill(1)
	r.Clock.Advance(time.Millisecond)
	r.Fill(2)
	WantSlice(t, "segments", r.Bases(), []int64{0, 2})
}

func TestRollWhenAnIndexIsFull(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tick time.Duration
		want []int64
	}{
		"offset index": {0, []int64{0, 7, 14}},                   // six entries, and none for the first batch
		"time index":   {time.Millisecond, []int64{0, 4, 8, 12}}, // four entries, of which one is kept for sealing
	} {
		t.Run(name, func(t *testing.T) {
			r := NewRig(t, Config{"segment.index.bytes": "48", "index.interval.bytes": "0"})
			for range 15 {
				r.Fill(1)
				r.Clock.Advance(c.tick)
			}
			WantSlice(t, "segments", r.Bases(), c.want)
		})
	}
}

func TestRollBeforeARelativeOffsetOverflows(t *testing.T) {
	t.Parallel()
	const last = math.MaxInt32
	r := NewRig(t, nil)
	r.Fill(1)
	r.Stop()
	// Without its state and summary, the partition passes for one that Kafka compacted.
	Must(t, os.Remove(r.Partition.Dir().PathOf(datadir.StateFile)))
	Must(t, os.Remove(r.SegmentFile(0, datadir.SummarySuffix)))
	r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func(b []byte) []byte {
		record.Batch(b).SetLastOffset(last - 1)
		return b
	})
	r.Start()
	r.Fill(3)
	WantSlice(t, "segments", r.Bases(), []int64{0, last + 1})
	r.WantText(0, record.NoEnd, Numbered(0, 1)+Numbered(last, last+3))
}

func TestRollLeavesAnEmptySegmentAlone(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	Must(t, r.Partition.Roll())
	r.Fill(2)
	Must(t, r.Partition.Roll())
	Must(t, r.Partition.Roll())
	WantSlice(t, "segments", r.Bases(), []int64{0, 2})
}

func TestRollByAgeAfterARecordWithNoTimestamp(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.ms": "1m"})
	_, err := r.Partition.Append(record.Record{Timestamp: record.NoTimestamp})
	Must(t, err)
	r.Fill(1)
	r.Clock.Advance(time.Hour)
	r.Fill(1)
	WantSlice(t, "segments", r.Bases(), []int64{0, 2})
}
