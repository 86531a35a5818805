package enginetest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"topicfs/engine"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/testenv"
)

// BrokerRig has a copy of a log directory that Kafka wrote, not yet opened.
type BrokerRig struct {
	*Rig
	Golden        string // the directory that was copied, which must not be changed
	PartitionName string // the name of its one partition's directory
}

// NewBrokerRig copies one of Kafka's sample directories. If the machine lacks them, the test is
// skipped, or fails under CI=true.
func NewBrokerRig(t *testing.T, name string) BrokerRig {
	t.Helper()
	r := &Rig{T: t, Root: t.TempDir(), Clock: clock.NewFake(Epoch.AddDate(0, 1, 0))}
	r.Dir = filepath.Join(r.Root, "data")
	b := BrokerRig{Rig: r, Golden: filepath.Join(testenv.Golden(t), name)}
	Must(t, os.CopyFS(r.Dir, os.DirFS(b.Golden)))
	logs, err := filepath.Glob(r.Dir + "/*/*.log")
	Must(t, err)
	b.PartitionName = filepath.Base(filepath.Dir(logs[0]))
	return b
}

// EachGoldenCase runs a parallel subtest on a copy of each of Kafka's sample directories.
func EachGoldenCase(t *testing.T, test func(*testing.T, BrokerRig)) {
	root := testenv.Golden(t)
	cases := 0
	Must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		if name, ok := strings.CutSuffix(path, "/expected.jsonl"); ok {
			cases++
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, NewBrokerRig(t, name))
			})
		}
		return err
	}))
	WantEqual(t, "some case was found", cases > 0, true)
}

// Reopen closes the store, if it is open, and opens it and its partition.
func (b BrokerRig) Reopen(opts engine.Options) {
	b.T.Helper()
	if b.Store != nil {
		b.Stop()
	}
	b.OpenStore(opts)
	topic, number, _ := datadir.ParsePartitionDirName(b.PartitionName)
	b.findPartition(topic, number)
}

// Glob lists the partition's files that match a pattern.
func (b BrokerRig) Glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(b.Dir, b.PartitionName, pattern))
	Must(b.T, err)
	return paths
}

// Last returns the last of the partition's files that match a pattern.
func (b BrokerRig) Last(pattern string) string { return slices.Max(b.Glob(pattern)) }

// Create writes a file, whose name is relative to the data directory.
func (b BrokerRig) Create(name, content string) {
	path := filepath.Join(b.Dir, name)
	Must(b.T, os.MkdirAll(filepath.Dir(path), 0o777))
	Must(b.T, os.WriteFile(path, []byte(content), 0o600))
}

// RemoveAll removes the partition's files that match a pattern.
func (b BrokerRig) RemoveAll(pattern string) {
	for _, path := range b.Glob(pattern) {
		Must(b.T, os.Remove(path))
	}
}

// EditAll edits the partition's files that match a pattern.
func (b BrokerRig) EditAll(pattern string, edit func([]byte) []byte) {
	for _, path := range b.Glob(pattern) {
		b.EditFile(path, edit)
	}
}

// AppendOne appends a record, and returns it as it should read back.
func (b BrokerRig) AppendOne() record.Record {
	r := record.Record{Offset: b.Partition.End(), Timestamp: b.Clock.Now().UnixMilli(), Key: []byte("k"), Value: []byte("ours")}
	_, err := b.Partition.Append(r)
	Must(b.T, err)
	return r
}

func (b BrokerRig) expected(name string) []record.Record {
	var records []record.Record
	for line := range bytes.Lines(b.ReadFile(filepath.Join(b.Golden, name))) {
		var r struct {
			record.Record
			Headers []struct {
				Key   string
				Value []byte
			}
		}
		Must(b.T, json.Unmarshal(line, &r))
		for _, h := range r.Headers {
			r.Record.Headers = append(r.Record.Headers, record.Header{Key: []byte(h.Key), Value: h.Value})
		}
		records = append(records, r.Record)
	}
	return records
}

// Uncommitted returns the records that Kafka gives a consumer with read_uncommitted.
func (b BrokerRig) Uncommitted() []record.Record { return b.expected("expected.jsonl") }

// Committed returns the records that Kafka gives a consumer with read_committed.
func (b BrokerRig) Committed() []record.Record {
	const name = "expected-read-committed.jsonl"
	if _, err := os.Stat(filepath.Join(b.Golden, name)); err != nil {
		return b.Uncommitted()
	}
	return b.expected(name)
}

// WithLaterCommits adds the records that an open transaction held back, though they are in none.
// They become visible when adoption aborts that transaction.
func (b BrokerRig) WithLaterCommits(visible []record.Record) []record.Record {
	all := Log(b.Uncommitted())
	for _, batch := range b.StoredBatches(filepath.Join(b.Golden, b.PartitionName)) {
		if batch.FirstOffset() > visible[len(visible)-1].Offset && !batch.Transactional() {
			visible = append(visible, all.Between(batch.FirstOffset(), batch.LastOffset()+1)...)
		}
	}
	return visible
}

// WantLookups compares look-ups by time with Kafka's answers. Where Kafka's answer is a hidden
// record, the next visible one is wanted.
func (b BrokerRig) WantLookups(visible []record.Record) {
	if visible[len(visible)-1].Timestamp == record.NoTimestamp {
		return // v0 has no timestamps
	}
	for line := range strings.Lines(string(b.ReadFile(filepath.Join(b.Golden, "lookups.tsv")))) {
		var timestamp, kafkas int64
		_, err := fmt.Sscan(line, &timestamp, &kafkas)
		Must(b.T, err)
		want := b.Partition.End()
		if i := slices.IndexFunc(visible, func(r record.Record) bool { return r.Offset >= kafkas }); i >= 0 && kafkas >= 0 {
			want = visible[i].Offset
		}
		got, err := b.Partition.OffsetAt(b.T.Context(), timestamp)
		Must(b.T, err)
		WantEqual(b.T, fmt.Sprintf("the offset at time %d", timestamp), got, want)
	}
}
