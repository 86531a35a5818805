package verify_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	. "topicfs/engine/enginetest"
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

func readBy(r *Rig, way string, from, to int64) (string, error) {
	kind, format, _ := strings.Cut(way, " ")
	var got []byte
	switch ctx := r.T.Context(); kind {
	case "reader":
		records, err := r.Records(from, to)
		for i := range records {
			got = fmt.Appendln(got, Spell(&records[i]))
		}
		return string(got), err
	case "stream":
		stream, err := view.NewStream(r.Partition, format, record.Offsets(from, to))
		Must(r.T, err)
		defer stream.Close()
		for buf := make([]byte, 4096); ; {
			n, err := stream.Read(ctx, buf)
			got = append(got, buf[:n]...)
			if errors.Is(err, io.EOF) {
				return string(got), nil
			} else if n == 0 {
				return string(got), err
			}
		}
	default:
		return r.Viewed(format, record.Offsets(from, to))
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
	r := NewRig(t, Config{"index.interval.bytes": interval, "retention.ms": "-1"})
	for i := range 15 {
		key := fmt.Sprint("key", i)
		if i%5 == 1 || i == 7 || i == 9 || i == 14 {
			key = "displaced"
		}
		value := []byte(fmt.Sprint("value", i, strings.Repeat(".", padding)))
		_, err := r.Partition.Append(record.Record{Key: []byte(key + "a"), Value: value}, record.Record{Key: []byte(key + "b"), Value: value})
		Must(t, err)
		r.Clock.Advance(1e9)
		if i == 4 || i == 9 {
			Must(t, r.Partition.Roll())
		}
	}
	if compacted {
		r.CompactAll(1)
	}
	Must(t, r.Partition.DeleteBefore(0))
	s := &sampleStore{dir: r.Dir, shown: map[string][]string{}, end: r.Partition.End()}
	for b, err := range r.Partition.Batches(t.Context(), record.Offsets(0, record.NoEnd)) {
		Must(t, err)
		s.batches = append(s.batches, b)
		for _, way := range ways {
			shown, err := readBy(r, way, b.FirstOffset, b.LastOffset+1)
			Must(t, err)
			WantEqual(t, way+" hides a batch's records", shown == "" && b.Records > 0, false)
			s.shown[way] = append(s.shown[way], shown)
		}
	}
	WantEqual(t, "whether batches are gone", len(s.batches) < 15, compacted)
	for _, way := range ways { // so that every format's positions are saved
		_, err := readBy(r, way, 0, record.NoEnd)
		Must(t, err)
	}
	var err error
	s.segments, err = r.Partition.Segments(t.Context())
	Must(t, err)
	r.Stop()
	return s
}

// try runs a case on a copy of the store.
func (s *sampleStore) try(t *testing.T, name string, run func(*Rig)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		r := &Rig{T: t, Dir: t.TempDir(), Clock: clock.NewFake(Epoch)}
		Must(t, os.CopyFS(r.Dir, os.DirFS(s.dir)))
		run(r)
	})
}

func removeSummaries(r *Rig) {
	for _, path := range r.Files(datadir.SummarySuffix) {
		Must(r.T, os.Remove(path))
	}
}

func (s *sampleStore) want(way string, from, to int) string {
	return strings.Join(s.shown[way][from:to], "")
}

func (s *sampleStore) wantRange(r *Rig, from, to int) {
	r.T.Helper()
	for _, way := range ways {
		if from < to {
			got, err := readBy(r, way, s.batches[from].FirstOffset, s.batches[to-1].LastOffset+1)
			what := fmt.Sprintf("%s of batches %d to %d", way, from, to-1)
			WantEqual(r.T, "the error of "+what, fmt.Sprint(err), "<nil>")
			WantEqual(r.T, what, got, s.want(way, from, to))
		}
	}
}

// wantOnlyLost checks that damage costs one batch.
func (s *sampleStore) wantOnlyLost(r *Rig, bad int) {
	r.T.Helper()
	for _, way := range ways {
		got, err := readBy(r, way, 0, record.NoEnd)
		WantError(r.T, err, syscall.EIO)
		WantEqual(r.T, way+" up to the error", got, s.want(way, 0, bad))
	}
	s.wantRange(r, 0, bad)
	s.wantRange(r, bad+1, len(s.batches))
	s.wantNoEarlyRetention(r)
}

func (s *sampleStore) wantNoEarlyRetention(r *Rig) {
	r.T.Helper()
	segments, err := r.Partition.Segments(r.T.Context())
	Must(r.T, err)
	for i, was := range s.segments {
		if segments[i].AgeMs > was.AgeMs {
			r.T.Fatalf("retention gives segment %d the age %d, above its %d", was.Base, segments[i].AgeMs, was.AgeMs)
		}
	}
	WantEqual(r.T, "retention.ms", r.Topic.Config()["retention.ms"], "-1")
}

func findDamage(r *Rig) (problems []error) {
	v := verify.Verifier{Found: func(problem error, isDamage bool) {
		if isDamage {
			problems = append(problems, problem)
		}
	}}
	Must(r.T, v.Verify(r.T.Context(), r.Dir))
	return problems
}

// repair returns what Repair said, once a stopped store verifies as sound.
func repair(r *Rig) (said string) {
	r.T.Helper()
	v := verify.Verifier{FS: &CountingFS{}, Found: func(done error, _ bool) { said += done.Error() + "\n" }}
	Must(r.T, v.Repair(r.T.Context(), r.Dir))
	Must(r.T, errors.Join(findDamage(r)...))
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
func sampled(n, every int) bool { return *long || n%Sized(every, 4*every+1) == 0 }
