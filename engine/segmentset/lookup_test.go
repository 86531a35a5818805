package segmentset_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	. "topicfs/engine/enginetest"
)

func TestCheckRange(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(5)
	Must(t, r.Partition.DeleteBefore(2))
	for offsets, want := range map[[2]int64]string{
		{2, 5}: "<nil>",
		{5, 9}: "<nil>",
		{1, 5}: "offset 1 was deleted; the oldest is @2",
		{6, 9}: "offset 6 is past the end, which is @5",
		{4, 3}: "the range ends at offset 3, before it starts at 4",
	} {
		WantEqual(t, fmt.Sprint(offsets), fmt.Sprint(r.Partition.Set().CheckRange(offsets[0], offsets[1])), want)
	}
}

func TestLookupsByTimeInSegmentsThatAreOutOfOrder(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	for _, records := range []string{"k@10 k@50", "k@20 k@30", "k@60 k@70"} {
		r.AppendSegment(records)
	}
	set := r.Partition.Set()
	wantFirstAt := func(offsetByTime map[int64]int64) {
		t.Helper()
		for _, millis := range slices.Sorted(maps.Keys(offsetByTime)) {
			got, err := set.OffsetAt(t.Context(), Epoch.UnixMilli()+millis)
			Must(t, err)
			WantEqual(t, fmt.Sprint("the first offset at ", millis), got, offsetByTime[millis])
		}
	}
	wantFirstAt(map[int64]int64{0: 0, 10: 0, 25: 1, 50: 1, 51: 4, 70: 5, 71: 6})
	for millis, want := range map[int64]int64{10: 0, 20: 1, 25: 3, 60: 4, 71: 6} {
		got, err := set.OffsetAfterEarlier(t.Context(), Epoch.UnixMilli()+millis, 0)
		Must(t, err)
		WantEqual(t, fmt.Sprint("the offset after all that is before ", millis), got, want)
	}
	Must(t, r.Partition.DeleteBefore(3))
	wantFirstAt(map[int64]int64{0: 3, 50: 4})
}
