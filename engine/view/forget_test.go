package view_test

import (
	"runtime"
	"syscall"
	"testing"
	"time"
	"weak"

	. "topicfs/engine/enginetest"
	"topicfs/engine/segment"
)

func TestOpenViewForgetsFreedSegments(t *testing.T) {
	t.Parallel()
	const rolls = 100
	r := NewRig(t, Config{"file.delete.delay.ms": "0"})
	reader := r.OpenView(1)[0]
	var everRolled []weak.Pointer[segment.Segment]
	var position int64
	for offset := range int64(rolls) {
		everRolled = append(everRolled, weak.Make(r.Partition.Set().Active()))
		r.Fill(1)
		want := Numbered(offset, offset+1)
		got := make([]byte, len(want))
		_, err := reader.ReadAt(t.Context(), got, position)
		Must(t, err)
		WantEqual(t, "the new line", string(got), want)
		position += int64(len(want))
		Must(t, r.Partition.DeleteBefore(offset+1))
		r.Clock.Advance(2 * time.Second)
	}
	runtime.GC()
	kept := 0
	for _, seg := range everRolled {
		if seg.Value() != nil {
			kept++
		}
	}
	if kept > 10 {
		t.Errorf("%d of %d freed segments are still in memory", kept, rolls)
	}

	_, err := reader.ReadAt(t.Context(), make([]byte, 1), position/2)
	WantError(t, err, syscall.ESTALE)
	_, err = reader.View().PositionOf(t.Context(), rolls/2)
	WantError(t, err, syscall.ESTALE)
	_, err = reader.View().FirstAt(t.Context(), Epoch.UnixMilli()+rolls*1000, 0, rolls)
	WantError(t, err, syscall.ESTALE)

	r.Fill(1)
	_, err = reader.View().Size(t.Context())
	Must(t, err)
	first, err := reader.View().FirstAt(t.Context(), r.Clock.Now().UnixMilli(), 0, rolls+1)
	Must(t, err)
	WantEqual(t, "the first record of a time after all the freed ones", first, rolls)
}
