package view_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// largeRig has batches on both sides of each size at which reading changes its
// ways: one record or many, plain or compressed.
func largeRig(t *testing.T) *Rig {
	r := NewRig(t, Config{"max.message.bytes": "64MiB"})
	random := rand.NewChaCha8([32]byte{})
	for _, codec := range []record.Codec{record.None, record.Zstd} {
		for _, shape := range [][2]int{{3, 10}, {1, 50_000}, {2, 200_000}, {1, record.UsualRoom + 9}, {3000, 800}, {1, 1}} {
			var builder record.Builder
			builder.Reset(record.Limits{Target: record.MaxSize, Max: record.MaxSize, Codec: codec})
			for i := range shape[0] {
				value := bytes.Repeat(fmt.Appendf(nil, "%d\"é", i), shape[1])[:shape[1]]
				if i%2 == 1 {
					_, _ = random.Read(value[:len(value)/8])
				}
				Must(t, builder.Add(&record.Record{Key: []byte("k"), Value: value, Headers: []record.Header{{Key: []byte("h"), Value: value[:len(value)/9]}}}, 5))
			}
			raw, _ := builder.Finish()
			_, _, err := r.Partition.AppendBatches(raw)
			Must(t, err)
		}
	}
	return r
}

func rendering(r *Rig, f *format.Format) (all []byte) {
	if f.Render == nil {
		return r.ReadFile(r.SegmentFile(0, datadir.LogSuffix))
	}
	records, err := r.Records(0, record.NoEnd)
	Must(r.T, err)
	for i := range records {
		all = f.Render(all, &records[i])
	}
	return all
}

// goIdle lets the budgets take back all that readers keep.
func goIdle(r *Rig) { r.Clock.Advance(3 * time.Second) }

func TestReadersThatLoseTheirMemoryGiveTheSameBytes(t *testing.T) {
	t.Parallel()
	r := largeRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, f := range []*format.Format{format.Text, format.KV, format.JSONL, format.Batches} {
		want := rendering(r, f)
		v, err := view.New(t.Context(), r.Partition, f.Name, record.Offsets(0, record.NoEnd))
		Must(t, err)
		straight, err := v.Open()
		Must(t, err)
		jumping, err := v.Open()
		Must(t, err)
		stream, err := view.NewStream(r.Partition, f.Name, record.Offsets(0, record.NoEnd))
		Must(t, err)
		wantRead := func(who string, at int, buf []byte, n int, err error) {
			t.Helper()
			if err != nil || !bytes.Equal(buf[:n], want[at:at+len(buf)]) {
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
			at += len(buf)
			if random.IntN(Sized(3, 10)) == 0 {
				goIdle(r)
				WantEqual(t, "memory held when idle", straight.MemoryUsed()+jumping.MemoryUsed()+stream.MemoryUsed(), 0)
			}
		}
		straight.Close()
		jumping.Close()
		stream.Close()
	}
}

func appendLine(r *Rig, size int) {
	_, _, err := r.Partition.AppendLines([]byte(strings.Repeat("x", size-1) + "\n"))
	Must(r.T, err)
}

func TestReadingALargeRecordBackwardsReadsTheDiskAFewTimes(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1 << 20, 4 << 20} {
		r := NewRig(t, Config{"max.message.bytes": "64MiB"})
		appendLine(r, size)
		v, err := view.New(t.Context(), r.Partition, "text", record.Offsets(0, record.NoEnd))
		Must(t, err)
		reader, err := v.Open()
		Must(t, err)
		defer reader.Close()
		const block = 64 << 10
		for at := size - block; at >= 0; at -= block {
			_, err := reader.ReadAt(t.Context(), make([]byte, block), int64(at))
			Must(t, err)
		}
		if read := r.Disk.Logs().BytesRead; read > 4*size {
			t.Errorf("a record of %d bytes took %d from the disk", size, read)
		}
	}
}

func TestIdleStreamFinishesALargeRecordThatCompactionRemoved(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"file.delete.delay.ms": "0"})
	large := bytes.Repeat([]byte("x"), 100_000)
	_, err := r.Partition.Append(record.Record{Key: []byte("a"), Value: large})
	Must(t, err)
	r.AppendSegment("a=2")
	stream, err := view.NewStream(r.Partition, "text", record.Offsets(0, record.NoEnd))
	Must(t, err)
	defer stream.Close()
	buf := make([]byte, 2*len(large))
	_, err = stream.Read(t.Context(), buf[:10])
	Must(t, err)
	pass := r.Partition.NewCompaction()
	pass.Until = 2
	pass.Keep = func(rec *record.Record) bool { return rec.Offset == 1 }
	Must(t, pass.Rewrite(t.Context(), 0, 2))
	goIdle(r)

	n, err := stream.Read(t.Context(), buf[10:])
	Must(t, err)
	WantEqual(t, "the stream", string(buf[:10+n]), string(large)+"\n2\n")
	WantEqual(t, "segments kept for it", len(r.Files(".log.deleted")), 0)
}

func TestFilesReadInTurnAreNotDecodedAgainAndAgain(t *testing.T) {
	t.Parallel()
	const sharedBatchBudget = 32 << 20 // The batches must not all fit in what package segment keeps of them.
	for _, size := range []int{record.UsualRoom - 1000, 6 << 20} {
		r := NewRig(t, Config{"max.message.bytes": "64MiB"})
		var streams []*view.Stream
		for offset := range int64(sharedBatchBudget/size + 2) {
			appendLine(r, size)
			stream, err := view.NewStream(r.Partition, "text", record.Offsets(offset, offset+1))
			Must(t, err)
			defer stream.Close()
			streams = append(streams, stream)
		}
		var settled int
		for round := range 6 {
			for _, stream := range streams {
				_, err := stream.Read(t.Context(), make([]byte, 4096))
				Must(t, err)
			}
			if round == 2 {
				settled = r.Disk.Logs().BytesRead
			}
		}
		if settled < (len(streams)+1)*size {
			t.Errorf("no batch of %d bytes was read twice, so they all fit in the budget", size)
		}
		if more := r.Disk.Logs().BytesRead - settled; more > size {
			t.Errorf("three more rounds over batches of %d bytes read %d from the disk", size, more)
		}
	}
}
