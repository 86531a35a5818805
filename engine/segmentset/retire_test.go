package segmentset_test

import (
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
)

func TestSlowReaderOutlastsTheDelayBesideATail(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"file.delete.delay.ms": "10s"})
	for _, records := range []string{"a=1", "a=2", "a=3", "a=4", "a=5"} {
		r.AppendSegment(records)
	}
	readers := r.OpenView(2)
	r.CompactAll(1)
	got := make([]byte, 10)
	for position := range got {
		_, err := readers[0].ReadAt(t.Context(), got[position:position+1], int64(position))
		Must(t, err)
		_, err = readers[1].ReadAt(t.Context(), make([]byte, 2), 8)
		Must(t, err)
		r.Clock.Advance(6 * time.Second)
	}
	WantEqual(t, "the file", string(got), "1\n2\n3\n4\n5\n")
	r.Clock.Advance(10 * time.Second)
	_, err := readers[0].ReadAt(t.Context(), got, 0)
	WantError(t, err, syscall.ESTALE)
	WantSlice(t, "files after the delay", r.Files(datadir.DeletedSuffix), nil)
}

func TestDeletedRecordsGoAfterTheDelayHoweverOftenRead(t *testing.T) {
	t.Parallel()
	for _, start := range []int64{1, 2} { // inside the first segment, and past it
		r := NewRig(t, Config{"file.delete.delay.ms": "10s"})
		r.AppendSegment("a=1 a=2")
		r.AppendSegment("a=3")
		reader, got := r.OpenView(1)[0], make([]byte, 6)
		Must(t, r.Partition.DeleteBefore(start))
		for range 2 {
			_, err := reader.ReadAt(t.Context(), got, 0)
			Must(t, err)
			WantEqual(t, "the file", string(got), "1\n2\n3\n")
			r.Clock.Advance(5 * time.Second)
		}
		_, err := reader.ReadAt(t.Context(), got, 0)
		WantError(t, err, syscall.ESTALE)
		_, err = reader.ReadAt(t.Context(), got[:2], 4)
		Must(t, err)
	}
}
