package segment_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/testenv"
)

func TestGapsAndEmptyBatches(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "v2-zstd")
	want := b.Committed()
	count := 0
	b.RemoveAll("*index")
	b.EditAll("*.log", func(data []byte) (kept []byte) {
		for batch, ok := record.Split(data); ok; batch, ok = record.Split(data) {
			data = data[len(batch):]
			count = count + 1
			if count%3 == 0 {
				kept = append(kept, batch...)
				continue
			}
			want = slices.DeleteFunc(want, func(r record.Record) bool { return r.Offset >= batch.FirstOffset() && r.Offset <= batch.LastOffset() })
			if count%3 == 2 {
				kept = append(kept, Rewritten(batch, func(b []byte) []byte {
					b[22] = 0
					return append(b[:57], 0, 0, 0, 0)
				})...)
			}
		}
		return kept
	})
	for _, opts := range []engine.Options{{ReadOnly: true}, {Adopt: true}, {}} {
		b.Reopen(opts)
		b.WantRecords(want, Sized[int64](3, 97))
		WantEqual(t, "reports and damage", b.TakeReports()+b.Problems(), "")
	}
}

// largeBrokerRig has sealed segments of 4 MB, with only Kafka's files. Each
// record's timestamp is its offset after Epoch.
func largeBrokerRig(t *testing.T) BrokerRig {
	r := NewRig(t, Config{"segment.bytes": "4000000"})
	for i := range int64(900) {
		_, err := r.Partition.Append(record.Record{Timestamp: Epoch.UnixMilli() + i, Value: make([]byte, 10_000)})
		Must(t, err)
	}
	r.Stop()
	b := BrokerRig{Rig: r, PartitionName: "events-0"}
	for _, pattern := range []string{"*" + datadir.SummarySuffix, "*" + datadir.PositionSuffix, datadir.StateFile} {
		b.RemoveAll(pattern)
	}
	header := binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(make([]byte, 4), crc32.MakeTable(crc32.Castagnoli)))
	b.Create("events-0/"+datadir.SegmentName(slices.Max(r.Bases()))+datadir.ProducerStateSuffix, string(header)+"\x00\x00\x00\x00")
	return b
}

func TestTimeLookupPassesOverABrokersSegments(t *testing.T) {
	t.Parallel()
	b := largeBrokerRig(t)
	wantOffset := func(offset int64) {
		got, err := b.Partition.OffsetAt(t.Context(), Epoch.UnixMilli()+offset)
		Must(t, err)
		WantEqual(t, "the offset", got, offset)
	}
	b.Reopen(engine.Options{ReadOnly: true})
	before := b.Disk.Logs().BytesRead
	wantOffset(890)
	if read := b.Disk.Logs().BytesRead - before; read > 500_000 {
		t.Fatalf("passing over two segments read %d bytes", read)
	}
	wantOffset(300)

	b.EditAll("*"+datadir.TimesSuffix, func(data []byte) []byte { return data[:24] })
	b.Reopen(engine.Options{ReadOnly: true})
	wantOffset(700)
	wantOffset(300)
}

// slowFS makes time pass with every read.
type slowFS struct {
	vfs.OS
	pass func()
}

type slowFile struct {
	vfs.File
	pass func()
}

func (s slowFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := s.OS.OpenFile(path, flag)
	return slowFile{f, s.pass}, err
}

func (f slowFile) ReadAt(p []byte, position int64) (int, error) {
	f.pass()
	return f.File.ReadAt(p, position)
}

func TestLongReadsLogTheirProgress(t *testing.T) {
	t.Parallel()
	b := largeBrokerRig(t)
	for delay, want := range map[time.Duration]bool{0: false, 100 * time.Millisecond: true, time.Second: true} {
		var log bytes.Buffer
		b.Reopen(engine.Options{ReadOnly: true, Logger: slog.New(slog.NewTextHandler(&log, nil)), FS: slowFS{pass: func() { b.Clock.Advance(delay) }}})
		_, err := b.Text(0, record.NoEnd)
		Must(t, err)
		for _, what := range []string{"indexing", "measuring text"} {
			WantEqual(t, what+" is logged when reads take "+delay.String(), strings.Contains(log.String(), what), want)
		}
	}
}
func wantKafkasFiles(r *Rig, golden, dir string) {
	for _, suffix := range []string{datadir.LogSuffix, datadir.OffsetsSuffix, datadir.TimesSuffix} {
		var files [2]map[string]string
		for i, dir := range []string{golden, dir} {
			paths, err := filepath.Glob(dir + "/*" + suffix)
			Must(r.T, err)
			files[i] = map[string]string{}
			for _, path := range paths {
				files[i][filepath.Base(path)] = string(r.ReadFile(path))
			}
		}
		WantSlice(r.T, "names", slices.Sorted(maps.Keys(files[1])), slices.Sorted(maps.Keys(files[0])))
		for name, want := range files[0] {
			WantEqual(r.T, name, files[1][name], want)
		}
	}
}

func TestAppendingKafkasBatchesGivesKafkasFiles(t *testing.T) {
	t.Parallel()
	golden := filepath.Join(testenv.Golden(t), "v2-none", "events-0")
	r := NewRig(t, Config{"segment.bytes": "4096", "index.interval.bytes": "512", "segment.index.bytes": "1024"})
	r.Clock.Step(Epoch.AddDate(0, 0, 1).Sub(Epoch))
	for _, batch := range r.StoredBatches(golden) {
		batch.SetLastOffset(12345)
		size, count, err := r.Partition.AppendBatches(batch)
		Must(t, err)
		WantEqual(t, "bytes and batches stored", [2]int{size, count}, [2]int{len(batch), 1})
	}
	r.Stop()
	wantKafkasFiles(r, golden, r.PartitionDir())
}

func TestRebuiltIndexesAreKafkasBytes(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "v2-none")
	for _, path := range b.Glob("*index") {
		Must(t, os.Remove(path))
	}
	b.Reopen(engine.Options{Adopt: true, Defaults: Config{"index.interval.bytes": "512"}})
	b.WantRecords(b.Committed(), 1000)
	b.Stop()
	wantKafkasFiles(b.Rig, filepath.Join(b.Golden, b.PartitionName), b.Partition.Dir().Path)
}
