package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

const (
	benchLineSize = 100
	benchChunk    = 1300 // about the records in one write by cat
	benchChunks   = 200
)

var benchFormats = []string{"text", "kv", "jsonl", "batches"}

func benchLines() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var lines []byte
	for i := range benchChunk {
		line := fmt.Sprintf(`%06d 10.0.%d.%d "GET /orders/%d" 200 %dms trace=%016x%016x%016x%016x`, i, random.IntN(256), random.IntN(256),
			random.IntN(1e5), random.IntN(300), random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
		lines = append(append(lines, line[:benchLineSize-1]...), '\n')
	}
	return lines
}

// benchPartition is on the real disk and clock. Its records are dated 1, 2, 3 ms after Epoch.
func benchPartition(tb testing.TB, chunks int) *partition.Partition {
	store, err := engine.Open(tb.TempDir(), engine.Options{})
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, store.Close()) })
	topic, err := store.CreateTopic("events")
	Must(tb, err)
	p, err := topic.CreatePartition(0)
	Must(tb, err)
	records := benchRecords()
	for chunk := range chunks {
		for i := range records {
			records[i].Timestamp = Epoch.UnixMilli() + int64(chunk*benchChunk+i+1)
		}
		_, err = p.Append(records...)
		Must(tb, err)
	}
	return p
}

func benchRecords() (records []record.Record) {
	for line := range bytes.Lines(benchLines()) {
		records = append(records, record.Record{Value: line[:benchLineSize-1]})
	}
	return records
}

// A workload prepares a step, which says how many records it dealt with.
type workload func(tb testing.TB, chunks int) (step func() int)

func appendLinesWorkload(tb testing.TB, _ int) func() int {
	p := benchPartition(tb, 0)
	lines := benchLines()
	return func() int {
		_, records, err := p.AppendLines(lines)
		Must(tb, err)
		return records
	}
}

func appendWorkload(tb testing.TB, _ int) func() int {
	p := benchPartition(tb, 0)
	records := benchRecords()
	return func() int {
		stored, err := p.Append(records...)
		Must(tb, err)
		return stored
	}
}

func readerWorkload(tb testing.TB, chunks int) func() int {
	p := benchPartition(tb, chunks)
	ctx := tb.Context()
	return func() (records int) {
		r, err := view.NewRecordReader(p, record.Offsets(0, record.NoEnd))
		Must(tb, err)
		defer r.Close()
		for _, err = r.Next(ctx); err == nil; _, err = r.Next(ctx) {
			records++
		}
		WantError(tb, err, io.EOF)
		WantEqual(tb, "records", records, chunks*benchChunk)
		return records
	}
}

func openBenchView(tb testing.TB, p *partition.Partition, formatName string) (*view.Reader, int64) {
	v, err := view.New(tb.Context(), p, formatName, record.Offsets(0, record.NoEnd))
	Must(tb, err)
	size, err := v.Size(tb.Context())
	Must(tb, err)
	r, err := v.Open()
	Must(tb, err)
	tb.Cleanup(r.Close)
	return r, size
}

func viewWorkload(formatName string) workload {
	return func(tb testing.TB, chunks int) func() int {
		r, size := openBenchView(tb, benchPartition(tb, chunks), formatName)
		buf := make([]byte, 128<<10)
		return func() int {
			for position := int64(0); position < size; position += int64(len(buf)) {
				n, err := r.ReadAt(tb.Context(), buf, position)
				if !errors.Is(err, io.EOF) {
					Must(tb, err)
				}
				WantEqual(tb, "bytes read", int64(n), min(int64(len(buf)), size-position))
			}
			return chunks * benchChunk
		}
	}
}

// seekWorkload reads the record at a random offset, which locate finds in its own way.
func seekWorkload(locate func(tb testing.TB, p *partition.Partition, offset int64) int64) workload {
	return func(tb testing.TB, chunks int) func() int {
		p := benchPartition(tb, chunks)
		random := rand.New(rand.NewPCG(3, 4))
		return func() int {
			offset := random.Int64N(p.End())
			r, err := view.NewRecordReader(p, record.Offsets(locate(tb, p, offset), record.NoEnd))
			Must(tb, err)
			defer r.Close()
			got, err := r.Next(tb.Context())
			Must(tb, err)
			WantEqual(tb, "offset", got.Offset, offset)
			return 1
		}
	}
}

func seekByteWorkload(tb testing.TB, chunks int) func() int {
	r, size := openBenchView(tb, benchPartition(tb, chunks), "text")
	lines := benchLines()
	buf := make([]byte, benchLineSize)
	random := rand.New(rand.NewPCG(5, 6))
	return func() int {
		position := random.Int64N(size/benchLineSize-1) * benchLineSize
		_, err := r.ReadAt(tb.Context(), buf, position)
		Must(tb, err)
		WantSlice(tb, "line", buf, lines[position%int64(len(lines)):][:benchLineSize])
		return 1
	}
}

func allocationCount() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func (w workload) benchmark(b *testing.B) {
	step := w(b, benchChunks)
	b.ReportAllocs()
	records := 0
	before := allocationCount()
	for b.Loop() {
		records += step()
	}
	b.ReportMetric(float64(allocationCount()-before)/float64(records), "allocs/record")
	b.ReportMetric(float64(records)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkAppendLines(b *testing.B) { workload(appendLinesWorkload).benchmark(b) }
func BenchmarkAppend(b *testing.B)      { workload(appendWorkload).benchmark(b) }
func BenchmarkReader(b *testing.B)      { workload(readerWorkload).benchmark(b) }
func BenchmarkSeekByte(b *testing.B)    { workload(seekByteWorkload).benchmark(b) }

func BenchmarkView(b *testing.B) {
	for _, formatName := range benchFormats {
		b.Run(formatName, viewWorkload(formatName).benchmark)
	}
}

func BenchmarkSeekOffset(b *testing.B) {
	seekWorkload(func(_ testing.TB, _ *partition.Partition, offset int64) int64 { return offset }).benchmark(b)
}

func BenchmarkSeekTime(b *testing.B) {
	seekWorkload(func(tb testing.TB, p *partition.Partition, offset int64) int64 {
		found, err := p.OffsetAt(tb.Context(), Epoch.UnixMilli()+offset+1)
		Must(tb, err)
		return found
	}).benchmark(b)
}

func TestNothingIsAllocatedForEachRecord(t *testing.T) {
	// A call or a batch may allocate, and a batch holds some 150 of these records.
	const limit = 0.02
	workloads := map[string]workload{"AppendLines": appendLinesWorkload, "Append": appendWorkload, "Reader": readerWorkload}
	for _, formatName := range benchFormats {
		workloads["View/"+formatName] = viewWorkload(formatName)
	}
	for name, w := range workloads {
		t.Run(name, func(t *testing.T) {
			step := w(t, 4)
			records := 0
			allocations := testing.AllocsPerRun(20, func() { records = step() })
			if allocations >= limit*float64(records) {
				t.Fatalf("%.0f allocations for %d records", allocations, records)
			}
		})
	}
}
