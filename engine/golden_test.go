package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"topicfs/engine/verify"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/testenv"
)

// brokerRig has a copy of a log directory that Kafka wrote, not yet opened.
type brokerRig struct {
	*rig
	golden    string // the original
	partition string // the name of its one partition's directory
}

func newBrokerRig(t *testing.T, name string) brokerRig {
	t.Helper()
	r := &rig{t: t, root: t.TempDir(), clock: clock.NewFake(testEpoch.AddDate(0, 1, 0))}
	r.dir = filepath.Join(r.root, "data")
	b := brokerRig{rig: r, golden: filepath.Join(testenv.Golden(t), name)}
	must(t, os.CopyFS(r.dir, os.DirFS(b.golden)))
	logs, err := filepath.Glob(r.dir + "/*/*.log")
	must(t, err)
	b.partition = filepath.Base(filepath.Dir(logs[0]))
	return b
}

func eachGoldenCase(t *testing.T, test func(*testing.T, brokerRig)) {
	root, cases := testenv.Golden(t), 0
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		if name, ok := strings.CutSuffix(path, "/expected.jsonl"); ok {
			cases++
			t.Run(name, func(t *testing.T) { test(t, newBrokerRig(t, name)) })
		}
		return err
	}))
	wantEqual(t, "some case was found", cases > 0, true)
}

// reopen closes the store, if it is open, and opens it and its partition.
func (b brokerRig) reopen(opts Options) {
	b.t.Helper()
	if b.store != nil {
		b.stop()
	}
	b.openStoreWith(opts)
	store := b.store
	b.t.Cleanup(func() { _ = store.Close() })
	topic, number, _ := datadir.ParsePartitionDirName(b.partition)
	var err error
	b.topic, err = store.Topic(topic)
	must(b.t, err)
	b.p, err = b.topic.Partition(b.t.Context(), number)
	must(b.t, err)
}

func (b brokerRig) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(b.dir, b.partition, pattern))
	must(b.t, err)
	return paths
}

func (b brokerRig) last(pattern string) string { return slices.Max(b.glob(pattern)) }

func (b brokerRig) expected(name string) []record.Record {
	var records []record.Record
	for line := range bytes.Lines(b.readFile(filepath.Join(b.golden, name))) {
		var r struct {
			record.Record
			Headers []struct {
				Key   string
				Value []byte
			}
		}
		must(b.t, json.Unmarshal(line, &r))
		for _, h := range r.Headers {
			r.Record.Headers = append(r.Record.Headers, record.Header{Key: []byte(h.Key), Value: h.Value})
		}
		records = append(records, r.Record)
	}
	return records
}

func (b brokerRig) uncommitted() []record.Record { return b.expected("expected.jsonl") }

func (b brokerRig) committed() []record.Record {
	const name = "expected-read-committed.jsonl"
	if _, err := os.Stat(filepath.Join(b.golden, name)); err != nil {
		return b.uncommitted()
	}
	return b.expected(name)
}

// wantRecords reads, in every format, from every step'th offset to the end, and a short range.
func (b brokerRig) wantRecords(want []record.Record, step int64) {
	b.t.Helper()
	m := &model{rig: b.rig, log: want, start: b.p.Start(), end: b.p.End()}
	got, err := b.records(m.start, record.NoEnd)
	must(b.t, err)
	wantEqual(b.t, "records", len(got), len(want))
	for i := range got {
		wantEqual(b.t, "a record", spell(&got[i]), spell(&want[i]))
	}
	m.batches = b.storedBatches(b.p.dir.Path)
	for _, format := range sized(modelFormatNames, []string{"kv", "batches"}) {
		rest := m.render(modelRange{format, m.start, record.NoEnd, record.AllTime})
		b.wantView(format, m.start, record.NoEnd, rest, len(rest))
		for from := m.start; from <= m.end; from += step {
			to := from + 1 + from%7
			short := m.render(modelRange{format, from, to, record.AllTime})
			b.wantView(format, from, to, short, len(short))
			if format == "batches" {
				rest = m.render(modelRange{format, from, record.NoEnd, record.AllTime})
			}
			b.wantView(format, from, record.NoEnd, rest, min(len(rest), 300))
			if format != "batches" {
				rest = rest[len(m.render(modelRange{format, from, from + step, record.AllTime})):]
			}
		}
	}
}

// wantView checks a view's size, and its first bytes.
func (b brokerRig) wantView(format string, from, to int64, want []byte, first int) {
	what := fmt.Sprintf("%d..%d as %s", from, to, format)
	view, err := view.New(b.t.Context(), b.p, format, record.Offsets(from, to))
	must(b.t, err)
	size, err := view.Size(b.t.Context())
	must(b.t, err)
	wantEqual(b.t, "the size of "+what, size, int64(len(want)))
	reader, err := view.Open()
	must(b.t, err)
	defer reader.Close()
	got := make([]byte, first)
	_, err = reader.ReadAt(b.t.Context(), got, 0)
	must(b.t, err)
	wantEqual(b.t, what, string(got), string(want[:first]))
}

// wantLookups takes the next visible record for one of Kafka's answers that is hidden.
func (b brokerRig) wantLookups(visible []record.Record) {
	if visible[len(visible)-1].Timestamp == record.NoTimestamp {
		return // v0 has no timestamps
	}
	for line := range strings.Lines(string(b.readFile(filepath.Join(b.golden, "lookups.tsv")))) {
		var timestamp, kafkas int64
		_, err := fmt.Sscan(line, &timestamp, &kafkas)
		must(b.t, err)
		want := b.p.End()
		if i := slices.IndexFunc(visible, func(r record.Record) bool { return r.Offset >= kafkas }); i >= 0 && kafkas >= 0 {
			want = visible[i].Offset
		}
		got, err := b.p.OffsetAt(b.t.Context(), timestamp)
		must(b.t, err)
		wantEqual(b.t, fmt.Sprintf("the offset at time %d", timestamp), got, want)
	}
}

// problems returns the damage that a Verifier finds.
func (r *rig) problems() string {
	var found string
	v := verify.Verifier{Found: func(problem error, isDamage bool) {
		if isDamage {
			found += problem.Error() + "\n"
		}
	}}
	must(r.t, v.Verify(r.t.Context(), r.dir))
	return found
}

func (r *rig) contents() map[string]string {
	files := map[string]string{}
	must(r.t, filepath.WalkDir(r.dir, func(path string, e fs.DirEntry, err error) error {
		if files[path] = ""; err == nil && !e.IsDir() {
			files[path] = string(r.readFile(path))
		}
		return err
	}))
	return files
}

func TestReadsWhatKafkaWrote(t *testing.T) {
	eachGoldenCase(t, func(t *testing.T, b brokerRig) {
		before := b.contents()
		b.reopen(Options{ReadOnly: true})
		b.wantLookups(b.committed())
		b.wantRecords(b.committed(), sized[int64](1, 23))
		b.reopen(Options{ReadOnly: true, ReadUncommitted: true})
		b.wantRecords(b.uncommitted(), sized[int64](13, 97))
		b.wantLookups(b.uncommitted())
		b.stop()
		wantEqual(t, "reports", b.takeReports(), "")
		wantEqual(t, "damage", b.problems(), "")
		wantEqual(t, "the files are unchanged", maps.Equal(b.contents(), before), true)
	})
}

func TestVerifierFindsEachKindOfGarbledFile(t *testing.T) {
	garbleEach := func(t *testing.T, b brokerRig, paths []string) {
		seen := map[string]bool{}
		for _, path := range paths {
			kind, sound := strings.TrimLeft(filepath.Base(path), "0123456789"), b.readFile(path)
			if seen[kind] || len(sound) == 0 {
				continue
			}
			seen[kind] = true
			at := 7 // in the first entry
			if kind == datadir.LogSuffix {
				at = len(sound) / 2
			} else if strings.HasSuffix(kind, "checkpoint") {
				at = len(sound) - 2 // a digit
			}
			b.editFile(path, func(data []byte) []byte { data[at] ^= 0x55; return data })
			if found := b.problems(); !strings.Contains(found, path) {
				t.Errorf("%s was garbled, and the verifier found %q", path, found)
			}
			b.editFile(path, func([]byte) []byte { return sound })
		}
	}
	eachGoldenCase(t, func(t *testing.T, b brokerRig) {
		checkpoints, err := filepath.Glob(b.dir + "/*-checkpoint")
		must(t, err)
		garbleEach(t, b, append(b.glob("0*"), checkpoints...))
		b.reopen(Options{Adopt: true, Defaults: config{"index.interval.bytes": "512"}})
		b.wantRecords(b.withLaterCommits(b.committed()), 1000)
		b.stop()
		garbleEach(t, b, append(b.glob("0*"), b.p.dir.PathOf(datadir.StateFile), b.store.path(datadir.DefaultsFile), b.store.path(b.topic.name+datadir.TopicSuffix)))
	})
}

func (r *rig) wantKafkasFiles(golden, dir string) {
	for _, suffix := range []string{datadir.LogSuffix, datadir.OffsetsSuffix, datadir.TimesSuffix} {
		var files [2]map[string]string
		for i, dir := range []string{golden, dir} {
			paths, err := filepath.Glob(dir + "/*" + suffix)
			must(r.t, err)
			files[i] = map[string]string{}
			for _, path := range paths {
				files[i][filepath.Base(path)] = string(r.readFile(path))
			}
		}
		wantSlice(r.t, "names", slices.Sorted(maps.Keys(files[1])), slices.Sorted(maps.Keys(files[0])))
		for name, want := range files[0] {
			wantEqual(r.t, name, files[1][name], want)
		}
	}
}

func TestAppendingKafkasBatchesGivesKafkasFiles(t *testing.T) {
	golden := filepath.Join(testenv.Golden(t), "v2-none", "events-0")
	r := newRig(t, config{"segment.bytes": "4096", "index.interval.bytes": "512", "segment.index.bytes": "1024"})
	r.clock.Step(testEpoch.AddDate(0, 0, 1).Sub(testEpoch))
	for _, batch := range r.storedBatches(golden) {
		batch.SetLastOffset(12345)
		size, count, err := r.p.AppendBatches(batch)
		must(t, err)
		wantEqual(t, "bytes and batches stored", [2]int{size, count}, [2]int{len(batch), 1})
	}
	r.stop()
	r.wantKafkasFiles(golden, r.partitionDir())
}

func TestRebuiltIndexesAreKafkasBytes(t *testing.T) {
	b := newBrokerRig(t, "v2-none")
	for _, path := range b.glob("*index") {
		must(t, os.Remove(path))
	}
	b.reopen(Options{Adopt: true, Defaults: config{"index.interval.bytes": "512"}})
	b.wantRecords(b.committed(), 1000)
	b.stop()
	b.wantKafkasFiles(filepath.Join(b.golden, b.partition), b.p.dir.Path)
}

// storedBatches splits the logs in a partition's directory, up to any tail that is no batch.
func (r *rig) storedBatches(dir string) []record.Batch {
	paths, err := filepath.Glob(dir + "/*" + datadir.LogSuffix)
	must(r.t, err)
	var batches []record.Batch
	for _, path := range paths {
		data := r.readFile(path)
		for b, ok := record.Split(data); ok; b, ok = record.Split(data) {
			batches, data = append(batches, b), data[len(b):]
		}
	}
	return batches
}
