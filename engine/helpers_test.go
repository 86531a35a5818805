package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/testenv"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

type config = map[string]string

var testEpoch = time.UnixMilli(1_700_000_000_000)

// sized chooses a loop's size, since the race detector makes each turn ten times as slow.
func sized[T any](full, underRace T) T {
	if testenv.Race {
		return underRace
	}
	return full
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantError(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func wantEqual[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func wantSlice[T comparable](t tester, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// rig is a store with the one partition events/0, on a fake clock and a counted disk.
type rig struct {
	t     tester
	root  string
	dir   string
	clock *clock.Fake
	disk  *countingFS
	store *Store
	topic *Topic
	p     *partition.Partition

	mu      sync.Mutex
	reports []string
}

func newRig(t *testing.T, settings config) *rig {
	t.Helper()
	return newRigIn(t, t.TempDir(), settings)
}

func newRigIn(t tester, root string, settings config) *rig {
	t.Helper()
	r := &rig{t: t, root: root, dir: filepath.Join(root, "data"), clock: clock.NewFake(testEpoch)}
	r.openStore()
	t.Cleanup(func() { _ = r.store.Close() })
	var err error
	r.topic, err = r.store.CreateTopic("events")
	must(t, err)
	must(t, r.topic.Configure(settings))
	r.p, err = r.topic.CreatePartition(0)
	must(t, err)
	return r
}

func (r *rig) openStore() {
	r.t.Helper()
	r.openStoreWith(Options{})
}

func (r *rig) openStoreWith(opts Options) {
	r.t.Helper()
	r.disk = &countingFS{}
	opts.FS, opts.Clock = cmp.Or[vfs.FS](opts.FS, r.disk), r.clock
	opts.Report = func(_ string, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reports = append(r.reports, err.Error())
	}
	store, err := Open(r.dir, opts)
	must(r.t, err)
	r.store = store
}

// start opens the store again, with the disk's counts at zero.
func (r *rig) start() {
	r.t.Helper()
	r.openStore()
	var err error
	r.topic, err = r.store.Topic("events")
	must(r.t, err)
	r.p, err = r.topic.Partition(r.t.Context(), 0)
	must(r.t, err)
}

func (r *rig) stop() {
	r.t.Helper()
	must(r.t, r.store.Close())
}

// kill leaves the rig with the files that kill -9 would.
func (r *rig) kill() {
	r.t.Helper()
	dir, err := os.MkdirTemp(r.root, "killed")
	must(r.t, err)
	must(r.t, os.CopyFS(dir, os.DirFS(r.dir)))
	_ = r.store.Close()
	must(r.t, os.RemoveAll(r.dir))
	r.dir = dir
	r.takeReports()
}

func (r *rig) takeReports() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	reports := strings.Join(r.reports, "\n")
	r.reports = nil
	return reports
}

func (r *rig) wantReport(part string) {
	r.t.Helper()
	if reports := r.takeReports(); !strings.Contains(reports, part) {
		r.t.Fatalf("no report says %q: %q", part, reports)
	}
}

func (r *rig) partitionDir() string { return filepath.Join(r.dir, "events-0") }

func (r *rig) segmentFile(base int64, suffix string) string {
	return filepath.Join(r.partitionDir(), datadir.SegmentName(base)+suffix)
}

func (r *rig) files(suffix string) []string {
	r.t.Helper()
	paths, err := filepath.Glob(filepath.Join(r.partitionDir(), "*"+suffix))
	must(r.t, err)
	return paths
}

// bases lists the segments that are on disk.
func (r *rig) bases() []int64 {
	var bases []int64
	for _, path := range r.files(datadir.LogSuffix) {
		base, _, _ := datadir.ParseSegmentName(filepath.Base(path))
		bases = append(bases, base)
	}
	return bases
}

func (r *rig) readFile(path string) []byte {
	r.t.Helper()
	data, err := os.ReadFile(path)
	must(r.t, err)
	return data
}

func (r *rig) editFile(path string, edit func([]byte) []byte) {
	r.t.Helper()
	must(r.t, os.WriteFile(path, edit(r.readFile(path)), 0o600))
}

// numberedBatchSize is the size on disk of each batch that fill appends.
const numberedBatchSize = 100

// numbered is the text of the records that fill puts at the offsets in [from, to).
func numbered(from, to int64) string {
	var text []byte
	for offset := from; offset < to; offset++ {
		text = fmt.Appendf(text, "record %025d\n", offset)
	}
	return string(text)
}

// fill appends count batches of one record each.
func (r *rig) fill(count int) {
	r.t.Helper()
	for range count {
		_, _, err := r.p.AppendLines([]byte(numbered(r.p.End(), r.p.End()+1)))
		must(r.t, err)
	}
}

// text reads a range through a view, as far as it can be read.
func (r *rig) text(from, to int64) (string, error) { return r.viewed("text", record.Offsets(from, to)) }

func (r *rig) viewed(format string, records record.Range) (string, error) {
	view, err := view.New(r.t.Context(), r.p, format, records)
	if err != nil {
		return "", err
	}
	size, err := view.Size(r.t.Context())
	if err != nil {
		return "", err
	}
	reader, err := view.Open()
	if err != nil {
		return "", err
	}
	defer reader.Close()
	buf := make([]byte, size)
	n, err := reader.ReadAt(r.t.Context(), buf, 0)
	return string(buf[:n]), err
}

func (r *rig) wantText(from, to int64, want string) {
	r.t.Helper()
	got, err := r.text(from, to)
	must(r.t, err)
	wantEqual(r.t, fmt.Sprintf("the text of %d..%d", from, to), got, want)
}

// records reads a range by offset, as far as it can be read.
func (r *rig) records(from, to int64) ([]record.Record, error) {
	reader, err := view.NewRecordReader(r.p, record.Offsets(from, to))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var records []record.Record
	for {
		rec, err := reader.Next(r.t.Context())
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, cloneRecord(rec))
	}
}

func cloneRecord(r *record.Record) record.Record {
	clone := record.Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: slices.Clone(r.Key), Value: slices.Clone(r.Value)}
	for _, h := range r.Headers {
		clone.Headers = append(clone.Headers, record.Header{Key: slices.Clone(h.Key), Value: slices.Clone(h.Value)})
	}
	return clone
}

// spell gives a record as a string in which null differs from empty.
func spell(r *record.Record) string {
	field := func(b []byte) string {
		if b == nil {
			return " null"
		}
		return fmt.Sprintf(" %d:", len(b)) + string(b)
	}
	text := fmt.Sprintf("@%d ts=%d", r.Offset, r.Timestamp) + field(r.Key) + field(r.Value)
	for _, h := range r.Headers {
		text += field(h.Key) + field(h.Value)
	}
	return text
}

// countingFS counts what is done to segments' logs. It skips every real sync,
// which only a power cut could notice.
type countingFS struct {
	vfs.OS
	mu        sync.Mutex
	use       logUse
	syncError error
}

type logUse struct{ bytesRead, syncs int }

func (c *countingFS) logs() logUse {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.use
}

func (c *countingFS) failLogSyncs(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.syncError = err
}

func (c *countingFS) SyncDir(string) error { return nil }

func (c *countingFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := c.OS.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(path, datadir.LogSuffix) {
		return countedFile{f, c}, nil
	}
	return countedFile{f, &countingFS{}}, nil
}

type countedFile struct {
	vfs.File
	counts *countingFS
}

func (f countedFile) ReadAt(p []byte, position int64) (int, error) {
	n, err := f.File.ReadAt(p, position)
	f.counts.mu.Lock()
	defer f.counts.mu.Unlock()
	f.counts.use.bytesRead += n
	return n, err
}

func (f countedFile) Sync() error {
	f.counts.mu.Lock()
	defer f.counts.mu.Unlock()
	f.counts.use.syncs++
	return f.counts.syncError
}
