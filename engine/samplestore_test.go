package engine

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/verify"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
)

var long = flag.Bool("long", false, "try every case of damage, not a sample")

// ways are all the ways to read: the Reader, and each format's view and stream.
var ways = []string{"reader", "view text", "view kv", "view jsonl", "view batches", "stream jsonl", "stream batches"}

func (r *rig) readBy(way string, from, to int64) (string, error) {
	kind, format, _ := strings.Cut(way, " ")
	var got []byte
	switch ctx := r.t.Context(); kind {
	case "reader":
		records, err := r.records(from, to)
		for i := range records {
			got = fmt.Appendln(got, spell(&records[i]))
		}
		return string(got), err
	case "stream":
		stream, err := view.NewStream(r.p, format, record.Offsets(from, to))
		must(r.t, err)
		defer stream.Close()
		for buf := make([]byte, 4096); ; {
			n, err := stream.Read(ctx, buf)
			if got = append(got, buf[:n]...); errors.Is(err, io.EOF) {
				return string(got), nil
			} else if n == 0 {
				return string(got), err
			}
		}
	default:
		view, err := view.New(ctx, r.p, format, record.Offsets(from, to))
		if err != nil {
			return "", err
		}
		size, err := view.Size(ctx)
		if err != nil {
			return "", err
		}
		reader, err := view.Open()
		must(r.t, err)
		defer reader.Close()
		got = make([]byte, size)
		n, err := reader.ReadAt(ctx, got, 0)
		return string(got[:n]), err
	}
}

// sampleStore is a stopped store of three segments, and what it held when sound.
type sampleStore struct {
	dir      string
	batches  []segment.BatchInfo
	shown    map[string][]string // by way, then by batch
	segments []partition.SegmentInfo
	end      int64
}

func newSampleStore(t *testing.T, compacted bool, interval string, padding int) *sampleStore {
	r := newRig(t, config{"index.interval.bytes": interval, "retention.ms": "-1"})
	for i := range 15 {
		key := fmt.Sprint("key", i)
		if i%5 == 1 || i == 7 || i == 9 || i == 14 {
			key = "displaced"
		}
		value := []byte(fmt.Sprint("value", i, strings.Repeat(".", padding)))
		_, err := r.p.Append(record.Record{Key: []byte(key + "a"), Value: value}, record.Record{Key: []byte(key + "b"), Value: value})
		must(t, err)
		if r.clock.Advance(1e9); i == 4 || i == 9 {
			must(t, r.p.Roll())
		}
	}
	if compacted {
		r.compactAll(1)
	}
	must(t, r.p.DeleteBefore(0))
	s := &sampleStore{dir: r.dir, shown: map[string][]string{}, end: r.p.End()}
	for b, err := range r.p.Batches(t.Context(), record.Offsets(0, record.NoEnd)) {
		must(t, err)
		s.batches = append(s.batches, b)
		for _, way := range ways {
			shown, err := r.readBy(way, b.FirstOffset, b.LastOffset+1)
			must(t, err)
			wantEqual(t, way+" hides a batch's records", shown == "" && b.Records > 0, false)
			s.shown[way] = append(s.shown[way], shown)
		}
	}
	wantEqual(t, "whether batches are gone", len(s.batches) < 15, compacted)
	for _, way := range ways { // so that every format's positions are saved
		_, err := r.readBy(way, 0, record.NoEnd)
		must(t, err)
	}
	var err error
	s.segments, err = r.p.Segments(t.Context())
	must(t, err)
	r.stop()
	return s
}

// try runs a case on a copy of the store.
func (s *sampleStore) try(t *testing.T, name string, run func(*rig)) {
	t.Run(name, func(t *testing.T) {
		r := &rig{t: t, dir: t.TempDir(), clock: clock.NewFake(testEpoch)}
		must(t, os.CopyFS(r.dir, os.DirFS(s.dir)))
		t.Cleanup(func() {
			if r.store != nil {
				_ = r.store.Close()
			}
		})
		run(r)
	})
}

func (r *rig) removeSummaries() {
	for _, path := range r.files(datadir.SummarySuffix) {
		must(r.t, os.Remove(path))
	}
}

func (s *sampleStore) want(way string, from, to int) string {
	return strings.Join(s.shown[way][from:to], "")
}

func (s *sampleStore) wantRange(r *rig, from, to int) {
	r.t.Helper()
	for _, way := range ways {
		if from < to {
			got, err := r.readBy(way, s.batches[from].FirstOffset, s.batches[to-1].LastOffset+1)
			what := fmt.Sprintf("%s of batches %d to %d", way, from, to-1)
			wantEqual(r.t, "the error of "+what, fmt.Sprint(err), "<nil>")
			wantEqual(r.t, what, got, s.want(way, from, to))
		}
	}
}

// wantOnlyLost checks that damage costs one batch.
func (s *sampleStore) wantOnlyLost(r *rig, bad int) {
	r.t.Helper()
	for _, way := range ways {
		got, err := r.readBy(way, 0, record.NoEnd)
		wantError(r.t, err, syscall.EIO)
		wantEqual(r.t, way+" up to the error", got, s.want(way, 0, bad))
	}
	s.wantRange(r, 0, bad)
	s.wantRange(r, bad+1, len(s.batches))
	s.wantNoEarlyRetention(r)
}

func (s *sampleStore) wantNoEarlyRetention(r *rig) {
	r.t.Helper()
	segments, err := r.p.Segments(r.t.Context())
	must(r.t, err)
	for i, was := range s.segments {
		if segments[i].AgeMs > was.AgeMs {
			r.t.Fatalf("retention gives segment %d the age %d, above its %d", was.Base, segments[i].AgeMs, was.AgeMs)
		}
	}
	wantEqual(r.t, "retention.ms", r.topic.Config()["retention.ms"], "-1")
}

func (r *rig) verify() (problems []error) {
	v := verify.Verifier{Found: func(problem error, isDamage bool) {
		if isDamage {
			problems = append(problems, problem)
		}
	}}
	must(r.t, v.Verify(r.t.Context(), r.dir))
	return problems
}

// repair returns what Repair said, once a stopped store verifies as sound.
func (r *rig) repair() (said string) {
	r.t.Helper()
	v := verify.Verifier{FS: &countingFS{}, Found: func(done error, _ bool) { said += done.Error() + "\n" }}
	must(r.t, v.Repair(r.t.Context(), r.dir))
	must(r.t, errors.Join(r.verify()...))
	return said
}

func eachShape(t *testing.T, run func(t *testing.T, s *sampleStore, compacted, summaries bool)) {
	for _, compacted := range []bool{false, true} {
		s := newSampleStore(t, compacted, "150", 0)
		for _, summaries := range []bool{true, false} {
			t.Run(fmt.Sprintf("compacted=%t,summaries=%t", compacted, summaries), func(t *testing.T) { run(t, s, compacted, summaries) })
		}
	}
}

// sampled says whether to run case n. A quick run tries one in every so many, and -long all.
func sampled(n, every int) bool { return *long || n%sized(every, 4*every+1) == 0 }
