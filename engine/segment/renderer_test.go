package segment_test

import (
	"strings"
	"testing"

	"topicfs/engine/segment"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

func TestRendererGivesTheSameBytesThroughBuffersOfAnySize(t *testing.T) {
	for _, f := range format.Rendered() {
		for _, value := range []string{"", "x", strings.Repeat("\x01", 20), strings.Repeat("y", 40)} {
			rec := &record.Record{Topic: strings.Repeat("t", 249), Offset: 1 << 60, Timestamp: 1 << 41, Value: []byte(value)}
			want := string(f.Render(nil, rec))
			for size := 1; size < 600; size++ {
				renderer := segment.NewRenderer(f)
				dst := make([]byte, size)
				n := renderer.Put(dst, rec)
				got := string(dst[:n])
				for renderer.IsMidRecord() {
					n = renderer.Drain(dst, rec)
					got += string(dst[:n])
				}
				if got != want {
					t.Fatalf("%s in buffers of %d bytes gave %q, not %q", f.Name, size, got, want)
				}
			}
		}
	}
}
