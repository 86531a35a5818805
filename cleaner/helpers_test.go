package cleaner

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type config = map[string]string

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %.600s, want %.600s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// rig is a store and its cleaner, which checks each second of a fake clock.
type rig struct {
	*Cleaner
	t       testing.TB
	dir     string
	time    *clock.Fake
	disk    rewriteFS
	reports []string
	log     strings.Builder
}

func newRig(t testing.TB) *rig {
	return &rig{t: t, dir: t.TempDir(), time: clock.NewFake(time.UnixMilli(1_700_003_600_000))}
}

func (r *rig) start(opts engine.Options, keyMapBytes int) *rig {
	r.disk.now = r.time.Now
	opts.Clock, opts.FS = r.time, &r.disk
	store, err := engine.Open(r.dir, opts)
	must(r.t, err)
	r.Cleaner = Start(store, Options{Interval: time.Second, Clock: r.time, KeyMapBytes: keyMapBytes, Logger: slog.New(slog.NewTextHandler(&r.log, nil)), Report: func(path string, _ error) {
		r.reports = append(r.reports, path)
	}})
	r.t.Cleanup(r.stop)
	return r
}

func started(t testing.TB) *rig { return newRig(t).start(engine.Options{}, 0) }

func (r *rig) stop() {
	r.Close()
	must(r.t, r.store.Close())
}

func (r *rig) create(name, settings string) *partition.Partition {
	topic, err := r.store.CreateTopic(name)
	must(r.t, err)
	must(r.t, topic.Configure(parse(settings)))
	p, err := topic.CreatePartition(0)
	must(r.t, err)
	return p
}

// first returns the first topic's first partition, with some settings changed.
func (r *rig) first(settings string) *partition.Partition {
	topic := r.store.Topics()[0]
	must(r.t, topic.Configure(parse(settings)))
	p, err := topic.Partition(r.t.Context(), topic.Partitions()[0])
	must(r.t, err)
	return p
}

// write appends "key=value", or "key" for a tombstone, and rolls at "|".
func (r *rig) write(p *partition.Partition, records string) {
	for text := range strings.FieldsSeq(records) {
		if text == "|" {
			must(r.t, p.Roll())
			continue
		}
		key, value, found := strings.Cut(text, "=")
		rec := record.Record{Key: []byte(key)}
		if found {
			rec.Value = []byte(value)
		}
		_, err := p.Append(rec)
		must(r.t, err)
	}
}

func (r *rig) each(p *partition.Partition, visit func(*record.Record)) {
	r.t.Helper()
	reader, err := view.NewRecordReader(p, record.Offsets(p.Start(), record.NoEnd))
	must(r.t, err)
	defer reader.Close()
	for {
		rec, err := reader.Next(r.t.Context())
		if errors.Is(err, io.EOF) {
			return
		}
		must(r.t, err)
		visit(rec)
	}
}

func (r *rig) want(p *partition.Partition, want string) {
	r.t.Helper()
	var got []string
	r.each(p, func(rec *record.Record) {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("%s=%s", rec.Key, rec.Value), "="))
	})
	wantEqual(r.t, "records", strings.Join(got, " "), want)
}

func (r *rig) clean(p *partition.Partition) {
	r.t.Helper()
	must(r.t, r.Clean(r.t.Context(), p))
}

// rewriteFS counts the segments that compaction starts, and can hold them up.
// It skips real syncs, which only a power cut could notice, and dates logs by the fake clock.
type rewriteFS struct {
	vfs.OS
	rewrites  atomic.Int64
	onRewrite func()
	now       func() time.Time
}

func (*rewriteFS) SyncDir(string) error { return nil }

func (d *rewriteFS) OpenFile(path string, flag int) (vfs.File, error) {
	if strings.HasSuffix(path, ".log.cleaned") {
		if d.rewrites.Add(1); d.onRewrite != nil {
			d.onRewrite()
		}
	}
	f, err := d.OS.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(path, ".log") {
		return datedFile{unsyncedFile{f}, path, d.now}, nil
	}
	return unsyncedFile{f}, nil
}

type datedFile struct {
	vfs.File
	path string
	now  func() time.Time
}

func (f datedFile) WriteAt(p []byte, position int64) (int, error) {
	n, err := f.File.WriteAt(p, position)
	return n, errors.Join(err, os.Chtimes(f.path, time.Time{}, f.now()))
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }
