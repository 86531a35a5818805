package view_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// A restored view cannot tell how its size is shared among segments that were freed before its first use.
func TestARestoredViewNeverGrowsToAWrongSize(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"file.delete.delay.ms": "1s"})
	r.Fill(3)
	Must(t, r.Partition.Roll())
	r.Fill(2)
	v, err := view.New(t.Context(), r.Partition, "text", record.Offsets(1, record.NoEnd))
	Must(t, err)
	restored, err := view.Restore(r.Partition, v.Saved())
	Must(t, err)
	reader, err := restored.Open()
	Must(t, err)
	defer reader.Close()

	r.Fill(2)
	Must(t, r.Partition.DeleteBefore(7))
	r.Clock.Advance(time.Second)
	size, err := restored.Size(t.Context())
	want := Numbered(1, 7)
	if errors.Is(err, syscall.ESTALE) {
		want = Numbered(1, 5)
	} else {
		Must(t, err)
	}
	WantEqual(t, "the size", size, int64(len(want)))
}
