package cleaner

import (
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"topicfs/internal/data/record"
)

// anonymousMiB leaves out mapped files, which the kernel can take back.
func anonymousMiB(b *testing.B) float64 {
	status, err := os.ReadFile("/proc/self/status")
	must(b, err)
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	must(b, err)
	return kib / 1024
}

// BenchmarkTenMillionKeys writes each key once, and the first million once more.
func BenchmarkTenMillionKeys(b *testing.B) {
	const keys, repeated, budgetMiB = 10_000_000, 1_000_000, 128
	var peak, growth float64
	for range b.N {
		b.StopTimer()
		r := started(b)
		p := r.create("a", compacting+"segment.bytes=67108864")
		batch := make([]record.Record, 1000)
		for offset := 0; offset < keys+repeated; offset += len(batch) {
			for i := range batch {
				key := strconv.AppendInt(batch[i].Key[:0], int64((offset+i)%keys), 10)
				batch[i] = record.Record{Key: key, Value: key}
			}
			_, err := p.Append(batch...)
			must(b, err)
		}
		must(b, p.Roll())
		debug.FreeOSMemory()
		before, done := anonymousMiB(b), make(chan error, 1)

		b.StartTimer()
		go func() { done <- r.Clean(b.Context(), p) }()
		for samples := time.Tick(5 * time.Millisecond); len(done) == 0; <-samples {
			now := anonymousMiB(b)
			peak, growth = max(peak, now), max(growth, now-before)
		}
		b.StopTimer()
		must(b, <-done)

		next := int64(repeated)
		r.each(p, func(rec *record.Record) {
			if rec.Offset != next || string(rec.Key) != strconv.FormatInt(next%keys, 10) {
				b.Fatalf("got the key %q at offset %d, want offset %d", rec.Key, rec.Offset, next)
			}
			next++
		})
		wantEqual(b, "the end", next, keys+repeated)
		r.stop()
	}
	b.ReportMetric(peak, "peak-anon-MiB")
	if growth > budgetMiB {
		b.Fatalf("compaction took %.0f MiB, and its budget is %d", growth, budgetMiB)
	}
}
