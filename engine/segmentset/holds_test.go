package segmentset_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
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
		reader := r.OpenView(1)[0]
		got := make([]byte, 6)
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

// heldLogs counts the logs that have left the partition, and are kept for readers.
func heldLogs(r *Rig) int { return len(r.Files(datadir.LogSuffix + datadir.DeletedSuffix)) }

// threeSegments appends the sealed segments 0, 2 and 4.
func threeSegments(r *Rig) {
	for _, records := range []string{"a=0 b=1", "a=2 b=3", "a=4 b=5"} {
		r.AppendSegment(records)
	}
}

func take(r *Rig, from, to int64) *segmentset.Hold {
	r.T.Helper()
	var h segmentset.Hold
	_, err := h.Take(r.Partition.Set(), from, to)
	Must(r.T, err)
	return &h
}

// values reads the values of the offsets [from, to) through a hold.
func values(r *Rig, h *segmentset.Hold, from, to int64) (string, error) {
	var w segment.Walker
	defer w.Release()
	var all []byte
	_, err := h.Walk(r.T.Context(), &w, from, to, func(rec *record.Record) bool {
		all = append(all, rec.Value...)
		return true
	})
	return string(all), err
}

func wantValues(r *Rig, h *segmentset.Hold, want string) {
	r.T.Helper()
	got, err := values(r, h, h.From(), h.To())
	Must(r.T, err)
	WantEqual(r.T, "the values", got, want)
}

func TestAHoldKeepsDeletedSegmentsForTheDelay(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"file.delete.delay.ms": "10s"})
	threeSegments(r)
	h := take(r, 0, 6)
	defer h.Close()
	Must(t, r.Partition.DeleteBefore(4))
	r.Clock.Advance(10*time.Second - time.Millisecond)
	WantEqual(t, "logs kept just before the time", heldLogs(r), 2)
	wantValues(r, h, "012345")

	r.Clock.Advance(time.Millisecond)
	WantEqual(t, "logs kept at the time", heldLogs(r), 0)
	_, err := values(r, h, 0, 6)
	overtaken, ok := errors.AsType[*segmentset.OvertakenError](err)
	WantEqual(t, "the reader is told to go on from 4", ok && overtaken.Resume == 4, true)
}

func TestASegmentStaysOnlyWhileSomeHoldHasIt(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	threeSegments(r)
	second := take(r, 2, 4)
	lastTwo := take(r, 2, 6)
	Must(t, r.Partition.DeleteBefore(6))
	WantEqual(t, "logs kept for both holds", heldLogs(r), 2)
	lastTwo.Close()
	WantEqual(t, "logs kept for one", heldLogs(r), 1)
	wantValues(r, second, "23")
	second.Close()
	WantEqual(t, "logs kept for none", heldLogs(r), 0)
}

func TestAHoldLetsGoOfWhatItHasPassed(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	threeSegments(r)
	h := take(r, 0, 6)
	defer h.Close()
	Must(t, r.Partition.DeleteBefore(6))
	WantEqual(t, "the segment that has offset 5", h.AdvanceTo(5).Base, 4)
	WantEqual(t, "logs kept", heldLogs(r), 1)
}

func TestAPinnedHoldOutlastsTheDelayAndALackOfRoom(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	threeSegments(r)
	h := segmentset.Hold{Pinned: true}
	_, err := h.TakeAll(r.Partition.Set())
	Must(t, err)
	Must(t, r.Partition.DeleteBefore(6))
	r.Clock.Advance(time.Hour)
	r.Partition.Set().FreeEarly()
	WantEqual(t, "logs kept", heldLogs(r), 3)
	h.Close()
	WantEqual(t, "logs kept after the close", heldLogs(r), 0)
}

func TestAClosedHoldReopensOnlyIfItHasLostNothing(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	threeSegments(r)
	whole := take(r, 0, 6)
	tail := take(r, 4, 6)
	whole.Close()
	tail.Close()
	Must(t, r.Partition.DeleteBefore(1))
	WantError(t, whole.Reopen(), segment.ErrGone)
	Must(t, tail.Reopen())
	defer tail.Close()
	wantValues(r, tail, "45")
}

func TestARestoredHoldHasTheSegmentsOfItsEra(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	threeSegments(r)
	before := take(r, 0, 6)
	r.CompactAll(3)
	after := take(r, 0, 6)
	r.TakeOver()

	var old, current segmentset.Hold
	Must(t, old.Restore(r.Partition.Set(), 0, 6, before.Era()))
	Must(t, current.Restore(r.Partition.Set(), 0, 6, after.Era()))
	defer current.Close()
	r.Handover.Resumed()
	wantValues(r, &old, "012345")
	wantValues(r, &current, "45")
	old.Close()
	WantEqual(t, "logs kept after the close", heldLogs(r), 0)
}
