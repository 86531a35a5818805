package engine

import (
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/data/record"
)

func TestLargeAppendStopsAtARefusalInAnyChunk(t *testing.T) {
	const lines = 20_000
	for _, bad := range []int64{0, lines / 2, lines - 1} {
		r := newRig(t, config{"max.message.bytes": "4096"})
		before := numbered(0, bad)
		size, count, err := r.p.AppendLines([]byte(before + strings.Repeat("x", 3*partition.chunkSize) + "\n" + numbered(bad, lines)))
		wantError(t, err, syscall.EMSGSIZE)
		wantEqual(t, "bytes stored", size, len(before))
		wantEqual(t, "records stored", int64(count), bad)
		r.wantText(0, record.NoEnd, before)
	}
}
