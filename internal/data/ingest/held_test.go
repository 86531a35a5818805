package ingest

import (
	"slices"
	"strings"
	"testing"
)

func TestHeldLinesJoinAlikeInWritesOfAnySize(t *testing.T) {
	long := strings.Repeat(" "+strings.Repeat("x", 40)+"\n", 12)
	text := " first\nA\n a\n\nB\r\nC\n" + long + "D\n d\n"
	whole := newJoiningSink("^[A-Z]$", 200)
	writeAndClose(t, whole, text)
	for _, input := range []string{text, strings.TrimSuffix(text, "\n")} {
		for size := 1; size <= len(input); size++ {
			sink := newJoiningSink("^[A-Z]$", 200)
			w := NewHeldLines(func() (Sink, error) { return sink, nil })
			for piece := range slices.Chunk([]byte(input), size) {
				if _, err := w.Write(piece, false); err != nil {
					t.Fatalf("in writes of %d bytes: %v", size, err)
				}
			}
			if err := w.Close(); err != nil || !slices.Equal(sink.values, whole.values) {
				t.Fatalf("writes of %d bytes gave %q and %v, want %q", size, sink.values, err, whole.values)
			}
		}
	}
}
