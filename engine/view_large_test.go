package engine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// largeRig has batches on both sides of each size at which reading changes its
// ways: one record or many, plain or compressed.
func largeRig(t *testing.T) *rig {
	r, random := newRig(t, config{"max.message.bytes": "64MiB"}), rand.NewChaCha8([32]byte{})
	for _, codec := range []record.Codec{record.None, record.Zstd} {
		for _, shape := range [][2]int{{3, 10}, {1, 50_000}, {2, 200_000}, {1, record.UsualRoom + 9}, {3000, 800}, {1, 1}} {
			var builder record.Builder
			builder.Reset(record.Limits{Target: record.MaxSize, Max: record.MaxSize, Codec: codec})
			for i := range shape[0] {
				value := bytes.Repeat(fmt.Appendf(nil, "%d\"é", i), shape[1])[:shape[1]]
				if i%2 == 1 {
					_, _ = random.Read(value[:len(value)/8])
				}
				must(t, builder.Add(&record.Record{Key: []byte("k"), Value: value, Headers: []record.Header{{Key: []byte("h"), Value: value[:len(value)/9]}}}, 5))
			}
			raw, _ := builder.Finish()
			_, _, err := r.p.AppendBatches(raw)
			must(t, err)
		}
	}
	return r
}

func (r *rig) rendering(f *format.Format) (all []byte) {
	if f.Render == nil {
		return r.readFile(r.segmentFile(0, datadir.LogSuffix))
	}
	records, err := r.records(0, record.NoEnd)
	must(r.t, err)
	for i := range records {
		all = f.Render(all, &records[i])
	}
	return all
}

// goIdle lets the budgets take back all that readers keep.
func (r *rig) goIdle() { r.clock.Advance(3 * time.Second) }

func TestReadersThatLoseTheirMemoryGiveTheSameBytes(t *testing.T) {
	r, random := largeRig(t), rand.New(rand.NewPCG(1, 2))
	for _, f := range []*format.Format{format.Text, format.KV, format.JSONL, format.Batches} {
		want := r.rendering(f)
		view, err := view.New(t.Context(), r.p, f.Name, record.Offsets(0, record.NoEnd))
		must(t, err)
		straight, err := view.Open()
		must(t, err)
		jumping, err := view.Open()
		must(t, err)
		stream, err := view.NewStream(r.p, f.Name, record.Offsets(0, record.NoEnd))
		must(t, err)
		wantRead := func(who string, at int, buf []byte, n int, err error) {
			if t.Helper(); err != nil || !bytes.Equal(buf[:n], want[at:at+len(buf)]) {
				t.Fatalf("%s, %s: %d bytes at %d give %d, %v, or differ", f.Name, who, len(buf), at, n, err)
			}
		}
		for at := 0; at < len(want); {
			buf := make([]byte, min(1+random.IntN(1<<random.IntN(21)), len(want)-at))
			n, err := straight.ReadAt(t.Context(), buf, int64(at))
			wantRead("straight", at, buf, n, err)
			n, err = stream.Read(t.Context(), buf)
			wantRead("stream", at, buf, n, err)
			other := random.IntN(len(want) - len(buf) + 1)
			n, err = jumping.ReadAt(t.Context(), buf, int64(other))
			wantRead("jumping", other, buf, n, err)
			if at += len(buf); random.IntN(sized(3, 10)) == 0 {
				r.goIdle()
				wantEqual(t, "memory held when idle", straight.parts.walker.MemoryUsed()+jumping.parts.walker.MemoryUsed()+stream.reader.walker.MemoryUsed(), 0)
			}
		}
		straight.Close()
		jumping.Close()
		stream.Close()
	}
}

func (r *rig) appendLine(size int) {
	_, _, err := r.p.AppendLines([]byte(strings.Repeat("x", size-1) + "\n"))
	must(r.t, err)
}

func TestReadingALargeRecordBackwardsReadsTheDiskAFewTimes(t *testing.T) {
	for _, size := range []int{1 << 20, 4 << 20} {
		r := newRig(t, config{"max.message.bytes": "64MiB"})
		r.appendLine(size)
		view, err := view.New(t.Context(), r.p, "text", record.Offsets(0, record.NoEnd))
		must(t, err)
		reader, err := view.Open()
		must(t, err)
		defer reader.Close()
		const block = 64 << 10
		for at := size - block; at >= 0; at -= block {
			_, err := reader.ReadAt(t.Context(), make([]byte, block), int64(at))
			must(t, err)
		}
		if read := r.disk.logs().bytesRead; read > 4*size {
			t.Errorf("a record of %d bytes took %d from the disk", size, read)
		}
	}
}

func TestIdleStreamFinishesALargeRecordThatCompactionRemoved(t *testing.T) {
	r := newRig(t, config{"file.delete.delay.ms": "0"})
	large := bytes.Repeat([]byte("x"), 100_000)
	_, err := r.p.Append(record.Record{Key: []byte("a"), Value: large})
	must(t, err)
	r.segment("a=2")
	stream, err := view.NewStream(r.p, "text", record.Offsets(0, record.NoEnd))
	must(t, err)
	defer stream.Close()
	buf := make([]byte, 2*len(large))
	_, err = stream.Read(t.Context(), buf[:10])
	must(t, err)
	pass := r.p.NewCompaction()
	pass.Until, pass.Keep = 2, func(rec *record.Record) bool { return rec.Offset == 1 }
	must(t, pass.Rewrite(t.Context(), 0, 2))
	r.goIdle()

	n, err := stream.Read(t.Context(), buf[10:])
	must(t, err)
	wantEqual(t, "the stream", string(buf[:10+n]), string(large)+"\n2\n")
	wantEqual(t, "segments kept for it", len(r.files(".log.deleted")), 0)
}

func TestFilesReadInTurnAreNotDecodedAgainAndAgain(t *testing.T) {
	for _, size := range []int{record.UsualRoom - 1000, 6 << 20} {
		r := newRig(t, config{"max.message.bytes": "64MiB"})
		var streams []*view.Stream
		for offset := range int64(segment.sharedBatchBudget/size + 2) {
			r.appendLine(size)
			stream, err := view.NewStream(r.p, "text", record.Offsets(offset, offset+1))
			must(t, err)
			defer stream.Close()
			streams = append(streams, stream)
		}
		var settled int
		for round := range 6 {
			for _, stream := range streams {
				_, err := stream.Read(t.Context(), make([]byte, 4096))
				must(t, err)
			}
			if round == 2 {
				settled = r.disk.logs().bytesRead
			}
		}
		if more := r.disk.logs().bytesRead - settled; more > size {
			t.Errorf("three more rounds over batches of %d bytes read %d from the disk", size, more)
		}
	}
}
