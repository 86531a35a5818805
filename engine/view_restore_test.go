package engine

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

// A restored view cannot tell how its size is shared among segments that were freed before its first use.
func TestARestoredViewNeverGrowsToAWrongSize(t *testing.T) {
	r := newRig(t, config{"file.delete.delay.ms": "1s"})
	r.fill(3)
	must(t, r.p.Roll())
	r.fill(2)
	view, err := view.New(t.Context(), r.p, "text", record.Offsets(1, record.NoEnd))
	must(t, err)
	restored, err := view.Restore(r.p, view.Saved())
	must(t, err)
	reader, err := restored.Open()
	must(t, err)
	defer reader.Close()

	r.fill(2)
	must(t, r.p.DeleteBefore(7))
	r.clock.Advance(time.Second)
	size, err := restored.Size(t.Context())
	want := numbered(1, 7)
	if errors.Is(err, syscall.ESTALE) {
		want = numbered(1, 5)
	} else {
		must(t, err)
	}
	wantEqual(t, "the size", size, int64(len(want)))
}
