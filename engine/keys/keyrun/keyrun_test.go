package keyrun

import (
	"errors"
	"io"
	"slices"
	"testing"
)

// A run that does not fit on the disk is made again in memory, from the same entries.
func TestSortedCanBeAskedAgain(t *testing.T) {
	var entries []Entry
	for i, key := range []string{"a", "b", "a", "a"} {
		entries = append(entries, NewEntry([]byte(key), int64(10+i), 0, false))
	}
	for try := range 2 {
		var offsets []int64
		next := Sorted(entries)
		for {
			e, err := next()
			if errors.Is(err, io.EOF) {
				break
			}
			offsets = append(offsets, e.Offset())
		}
		slices.Sort(offsets)
		if want := []int64{11, 13}; !slices.Equal(offsets, want) {
			t.Fatalf("try %d gives the offsets %v, want %v", try, offsets, want)
		}
	}
}
