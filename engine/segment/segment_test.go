package segment_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

func TestCovering(t *testing.T) {
	t.Parallel()
	segments := []*segment.Segment{{Base: 10}, {Base: 20}, {Base: 30}}
	for offset, want := range map[int64]int{0: 0, 10: 0, 19: 0, 20: 1, 29: 1, 30: 2, record.NoEnd: 2} {
		WantEqual(t, fmt.Sprint("the segment for offset ", offset), segment.Covering(segments, offset), want)
	}
}

func wantIndex(r *Rig, base int64, suffix, want string) {
	r.T.Helper()
	columns, entries, err := segment.ReadIndex(r.SegmentFile(base, suffix))
	Must(r.T, err)
	WantEqual(r.T, "the "+suffix+" file", fmt.Sprint(columns, entries), want)
}

// As in Kafka, a batch gets entries once more than index.interval.bytes have gone by without one.
func TestIndexEntries(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"index.interval.bytes": "200"})
	Must(t, r.Partition.StartAt(10))
	for range 8 {
		r.Fill(1)
		r.Clock.Advance(time.Millisecond)
	}
	r.AppendAtOffset(25)
	r.Stop()
	wantIndex(r, 10, datadir.OffsetsSuffix, "[offset position] [[13 300] [16 600]]")
	wantIndex(r, 10, datadir.TimesSuffix, "[timestamp offset] [[1700000000003 13] [1700000000006 16] [1700000000008 25]]")
	wantIndex(r, 10, datadir.GapsSuffix, "[position offset] [[800 25]]")
}

func TestOffsetsAndPositionsLeadToEachOther(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(2)
	r.AppendAtOffset(5)
	r.Fill(1)
	s := r.Partition.Set().Active()
	for offset, want := range map[int64]int64{0: 0, 1: 100, 3: 200, 5: 200, 6: 300, 7: 400} {
		got, err := s.PositionOf(t.Context(), offset)
		Must(t, err)
		WantEqual(t, fmt.Sprint("the position of offset ", offset), got, want)
	}
	for position, want := range map[int64]int64{0: 0, 99: 0, 100: 1, 300: 6, 999: 6} {
		got, err := s.OffsetAtByte(t.Context(), position)
		Must(t, err)
		WantEqual(t, fmt.Sprint("the offset at byte ", position), got, want)
	}
}

func TestALostSummaryIsWorkedOutAgain(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.AppendSegment("a=1@20 b@40 c=1@10")
	wantFacts := func() {
		t.Helper()
		facts, err := r.Partition.Set().All()[0].Describe(t.Context())
		Must(t, err)
		got := []int64{facts.End.Offset, facts.FirstTime - Epoch.UnixMilli(), facts.MaxTime - Epoch.UnixMilli()}
		WantSlice(t, "the end, and the first and largest times", got, []int64{3, 20, 40})
	}
	r.Stop()
	r.Start()
	wantFacts()
	WantEqual(t, "bytes of log read with a summary", r.Disk.Logs().BytesRead, 0)
	r.Stop()
	Must(t, os.Remove(r.SegmentFile(0, datadir.SummarySuffix)))
	r.Start()
	wantFacts()
	r.Stop()
	_, err := os.Stat(r.SegmentFile(0, datadir.SummarySuffix))
	Must(t, err)
}

func TestAnIDChangesOnlyWithTheSegmentsBytes(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	idFrom := func(offset int64) segment.ID {
		id, err := r.Partition.Set().All()[0].ID(format.Text, offset)
		Must(t, err)
		return id
	}
	r.AppendTo(r.Partition, "a=1")
	first := idFrom(0)
	r.AppendSegment("a=2")
	r.Stop()
	r.Start()
	WantEqual(t, "the ID after appends and a restart", idFrom(0), first)
	WantEqual(t, "it is the same from a later start", idFrom(1) == first, false)
	r.CompactAll(1)
	WantEqual(t, "it is the same after compaction", idFrom(0) == first, false)
}

func TestADeletedSegmentLeavesNoFile(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"index.interval.bytes": "0"})
	r.AppendTo(r.Partition, "a=1@20 b=1@10 c=1@5")
	r.AppendAtOffset(5)
	Must(t, r.Partition.Roll())
	r.Clock.Advance(time.Second)
	suffixes := func() []string {
		var found []string
		for _, path := range r.Files("") {
			if suffix, ok := strings.CutPrefix(filepath.Base(path), datadir.SegmentName(0)); ok {
				found = append(found, suffix)
			}
		}
		return found
	}
	WantSlice(t, "the files at first", suffixes(), []string{".dates", ".gaps", ".index", ".log", ".summary", ".timeindex"})
	Must(t, r.Partition.DeleteBefore(6))
	WantSlice(t, "the files afterwards", suffixes(), nil)
}
