package partition_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/record"
)

func TestLargeAppendStopsAtARefusalInAnyChunk(t *testing.T) {
	t.Parallel()
	const lines = 20_000
	const longerThanAChunk = 320 << 10 // A large append is encoded in chunks of about 100 KiB.
	for _, bad := range []int64{0, lines / 2, lines - 1} {
		r := NewRig(t, Config{"max.message.bytes": "4096"})
		before := Numbered(0, bad)
		size, count, err := r.Partition.AppendLines([]byte(before + strings.Repeat("x", longerThanAChunk) + "\n" + Numbered(bad, lines)))
		WantError(t, err, syscall.EMSGSIZE)
		WantEqual(t, "bytes stored", size, len(before))
		WantEqual(t, "records stored", int64(count), bad)
		r.WantText(0, record.NoEnd, before)
	}
}
func TestRefusalKeepsTheRecordsBeforeIt(t *testing.T) {
	t.Parallel()
	good := record.Record{Key: []byte("k"), Value: []byte("good")}
	for name, c := range map[string]struct {
		settings Config
		bad      record.Record
		want     error
	}{
		"too long":    {Config{"max.message.bytes": "100"}, record.Record{Value: make([]byte, 100)}, syscall.EMSGSIZE},
		"no key":      {Config{"cleanup.policy": "compact"}, record.Record{}, syscall.EINVAL},
		"future":      {nil, record.Record{Timestamp: Epoch.Add(time.Hour).UnixMilli() + 1}, syscall.EINVAL},
		"before 1970": {nil, record.Record{Timestamp: -2}, syscall.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewRig(t, c.settings)
			n, err := r.Partition.Append(good, c.bad, good)
			WantError(t, err, c.want)
			WantEqual(t, "records stored", n, 1)
			r.WantText(0, record.NoEnd, "good\n")
		})
	}
}
