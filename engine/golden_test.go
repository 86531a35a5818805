package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// goldenRig has a copy of a partition that Kafka wrote.
func goldenRig(t *testing.T, partitionDir string) *rig {
	t.Helper()
	r := newRig(t, config{"index.interval.bytes": "512"})
	r.stop()
	must(t, os.RemoveAll(r.partitionDir()))
	must(t, os.CopyFS(r.partitionDir(), os.DirFS(partitionDir)))
	r.start()
	return r
}

func TestReadsWhatKafkaWrote(t *testing.T) {
	for _, partition := range []string{
		"v2-none/events-0",
		"out-of-order-timestamps/skewed-1",
	} {
		t.Run(partition, func(t *testing.T) {
			dir := filepath.Join(testenv.Golden(t), partition)
			r := goldenRig(t, dir)
			for range 2 { // with no summaries, then with them
				r.wantGoldenRecords(filepath.Join(dir, "..", "expected.jsonl"))
				r.wantGoldenLookups(filepath.Join(dir, "..", "lookups.tsv"))
				r.stop()
				r.start()
			}
			wantEqual(t, "reports", r.takeReports(), "")
		})
	}
}

func (r *rig) wantGoldenRecords(path string) {
	got, err := r.records(r.p.Start(), NoEnd)
	must(r.t, err)
	lines := bytes.Split(bytes.TrimSpace(r.readFile(path)), []byte("\n"))
	wantEqual(r.t, "records", len(got), len(lines))
	var text []byte
	for i, line := range lines {
		var want Record
		must(r.t, json.Unmarshal(line, &want))
		wantEqual(r.t, "a record", spell(&got[i]), spell(&want))
		r.wantText(want.Offset, want.Offset+1, string(want.Value)+"\n")
		text = append(append(text, want.Value...), '\n')
	}
	r.wantText(r.p.Start(), NoEnd, string(text))
}

func (r *rig) wantGoldenLookups(path string) {
	for line := range strings.Lines(string(r.readFile(path))) {
		var timestamp, want int64
		_, err := fmt.Sscan(line, &timestamp, &want)
		must(r.t, err)
		if want == -1 {
			want = r.p.End()
		}
		got, err := r.p.OffsetAt(r.t.Context(), timestamp)
		must(r.t, err)
		wantEqual(r.t, fmt.Sprintf("the offset at time %d", timestamp), got, want)
	}
}

func TestRebuiltIndexesAreKafkasBytes(t *testing.T) {
	dir := filepath.Join(testenv.Golden(t), "v2-none", "events-0")
	r := goldenRig(t, dir)
	r.stop()
	for _, path := range r.files("index") {
		must(t, os.Remove(path))
	}
	r.start()
	_, err := r.records(0, NoEnd)
	must(t, err)
	r.stop()
	paths := r.files("index")
	wantEqual(t, "index files", len(paths), 2*len(r.bases()))
	for _, path := range paths {
		wantSlice(t, filepath.Base(path), r.readFile(path), r.readFile(filepath.Join(dir, filepath.Base(path))))
	}
}
