package engine

import (
	"math"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestRollBySize(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1100"})
	r.fill(23)
	wantSlice(t, "segments", r.bases(), []int64{0, 11, 22})
	wantEqual(t, "a full segment's size", len(r.readFile(r.segmentFile(0, datadir.LogSuffix))), 11*numberedBatchSize)

	_, _, err := r.p.AppendLines([]byte(numbered(23, 1000)))
	must(t, err)
	for _, path := range r.files(datadir.LogSuffix) {
		if size := len(r.readFile(path)); size > 1100 {
			t.Errorf("one large append made %s %d bytes long", path, size)
		}
	}
	r.wantText(0, record.NoEnd, numbered(0, 1000))
}

func TestRecordLargerThanASegmentGetsItsOwn(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1024"})
	lines := "a\n" + strings.Repeat("b", 3000) + "\nc\n"
	_, _, err := r.p.AppendLines([]byte(lines))
	must(t, err)
	wantSlice(t, "segments", r.bases(), []int64{0, 1, 2})
	r.wantText(0, record.NoEnd, lines)
}

func TestRollByAgeSurvivesARestart(t *testing.T) {
	r := newRig(t, config{"segment.ms": "1m"})
	r.fill(1)
	r.stop()
	r.clock.Advance(time.Minute)
	r.start()
	r.fill(1)
	r.clock.Advance(time.Millisecond)
	r.fill(2)
	wantSlice(t, "segments", r.bases(), []int64{0, 2})
}

func TestRollWhenAnIndexIsFull(t *testing.T) {
	for name, c := range map[string]struct {
		tick time.Duration
		want []int64
	}{
		"offset index": {0, []int64{0, 7, 14}},                   // six entries, and none for the first batch
		"time index":   {time.Millisecond, []int64{0, 4, 8, 12}}, // four entries, of which one is kept for sealing
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, config{"segment.index.bytes": "48", "index.interval.bytes": "0"})
			for range 15 {
				r.fill(1)
				r.clock.Advance(c.tick)
			}
			wantSlice(t, "segments", r.bases(), c.want)
		})
	}
}

func TestRollBeforeARelativeOffsetOverflows(t *testing.T) {
	const last = math.MaxInt32
	r := newRig(t, nil)
	r.fill(1)
	r.stop()
	// Without its state and summary, the partition passes for one that Kafka compacted.
	must(t, os.Remove(r.p.dir.PathOf(datadir.StateFile)))
	must(t, os.Remove(r.segmentFile(0, datadir.SummarySuffix)))
	r.editFile(r.segmentFile(0, datadir.LogSuffix), func(b []byte) []byte {
		record.Batch(b).SetLastOffset(last - 1)
		return b
	})
	r.start()
	r.fill(3)
	wantSlice(t, "segments", r.bases(), []int64{0, last + 1})
	r.wantText(0, record.NoEnd, numbered(0, 1)+numbered(last, last+3))
}

func TestRollLeavesAnEmptySegmentAlone(t *testing.T) {
	r := newRig(t, nil)
	must(t, r.p.Roll())
	r.fill(2)
	must(t, r.p.Roll())
	must(t, r.p.Roll())
	wantSlice(t, "segments", r.bases(), []int64{0, 2})
}

func TestRefusalKeepsTheRecordsBeforeIt(t *testing.T) {
	good := record.Record{Key: []byte("k"), Value: []byte("good")}
	for name, c := range map[string]struct {
		settings config
		bad      record.Record
		want     error
	}{
		"too long":    {config{"max.message.bytes": "100"}, record.Record{Value: make([]byte, 100)}, syscall.EMSGSIZE},
		"no key":      {config{"cleanup.policy": "compact"}, record.Record{}, syscall.EINVAL},
		"future":      {nil, record.Record{Timestamp: testEpoch.Add(time.Hour).UnixMilli() + 1}, syscall.EINVAL},
		"before 1970": {nil, record.Record{Timestamp: -2}, syscall.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.settings)
			n, err := r.p.Append(good, c.bad, good)
			wantError(t, err, c.want)
			wantEqual(t, "records stored", n, 1)
			r.wantText(0, record.NoEnd, "good\n")
		})
	}
}

func TestRollByAgeAfterARecordWithNoTimestamp(t *testing.T) {
	r := newRig(t, config{"segment.ms": "1m"})
	_, err := r.p.Append(record.Record{Timestamp: record.NoTimestamp})
	must(t, err)
	r.fill(1)
	r.clock.Advance(time.Hour)
	r.fill(1)
	wantSlice(t, "segments", r.bases(), []int64{0, 2})
}
