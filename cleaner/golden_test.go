package cleaner

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/verify"
	"topicfs/internal/data/record"
	"topicfs/internal/testenv"
)

func adopt(t *testing.T, name string, keyMapBytes int) *rig {
	r := newRig(t)
	must(t, os.CopyFS(r.dir, os.DirFS(filepath.Join(testenv.Golden(t), name))))
	return r.start(engine.Options{Adopt: true}, keyMapBytes)
}

// entry is a record that outlives its reader, and in which null differs from empty.
type entry struct {
	key, text          string
	keyless, tombstone bool
}

func entryOf(r *record.Record) entry {
	return entry{string(r.Key), fmt.Sprintf("@%d %d %q %q", r.Offset, r.Timestamp, r.Value, r.Headers), r.Key == nil, r.Value == nil}
}

func (r *rig) entries(p *partition.Partition) (all []entry) {
	r.each(p, func(rec *record.Record) { all = append(all, entryOf(rec)) })
	return all
}

func kafkas(t *testing.T, name string) (all []entry) {
	data, err := os.ReadFile(filepath.Join(testenv.Golden(t), name, "expected.jsonl"))
	must(t, err)
	for line := range bytes.Lines(data) {
		var r struct {
			record.Record
			Headers []struct {
				Key   string
				Value []byte
			}
		}
		must(t, json.Unmarshal(line, &r))
		for _, h := range r.Headers {
			r.Record.Headers = append(r.Record.Headers, record.Header{Key: []byte(h.Key), Value: h.Value})
		}
		all = append(all, entryOf(&r.Record))
	}
	return all
}

func (r *rig) stopAndVerify() {
	r.stop()
	v := verify.Verifier{Found: func(problem error, isDamage bool) {
		if isDamage {
			r.t.Errorf("the verifier found: %v", problem)
		}
	}}
	must(r.t, v.Verify(r.t.Context(), r.dir))
}

func TestCompactsAsKafkaDoes(t *testing.T) {
	for _, keyMapBytes := range []int{0, 200} {
		r := adopt(t, "compacted/before", keyMapBytes)
		p := r.first("cleanup.policy=compact delete.retention.ms=86400000 segment.bytes=3072")
		r.clean(p)
		wantEqual(t, "after one pass", r.entries(p), kafkas(t, "compacted/after"))
		r.time.Suspend(time.UnixMilli(1_700_089_999_999).Sub(r.time.Now()))
		r.clean(p)
		wantEqual(t, "just before the horizon", r.entries(p), kafkas(t, "compacted/after"))
		r.time.Suspend(time.Millisecond)
		r.clean(p)
		wantEqual(t, "at the horizon", r.entries(p), kafkas(t, "compacted/after-horizon"))
		segments, err := p.Segments(t.Context())
		must(t, err)
		wantEqual(t, "the six segments were merged", len(segments) < 6, true)
		r.stopAndVerify()
	}
}

func TestCompactsAllThatKafkaWrites(t *testing.T) {
	logs, err := filepath.Glob(testenv.Golden(t) + "/*/expected.jsonl")
	must(t, err)
	wantEqual(t, "some case was found", len(logs) > 0, true)
	for _, path := range logs {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			r := adopt(t, name, 0)
			p := r.first("cleanup.policy=compact delete.retention.ms=1h segment.bytes=8192")
			// Displacing a few keys makes compaction rewrite batches in part.
			for i, e := range r.entries(p) {
				if !e.keyless && i%3 == 0 && i < 20 {
					_, err := p.Append(record.Record{Key: append([]byte{}, e.key...), Value: []byte("new")})
					must(t, err)
				}
			}
			r.write(p, "own=1 own=2 |") // some cases have no keys at all
			all, last := r.entries(p), map[string]string{}
			for _, e := range all {
				if !e.keyless {
					last[e.key] = e.text
				}
			}
			want := slices.DeleteFunc(slices.Clone(all), func(e entry) bool { return !e.keyless && last[e.key] != e.text })
			wantEqual(t, "some go and some stay", len(want) > 0 && len(want) < len(all), true)
			r.clean(p)
			wantEqual(t, "after one pass", r.entries(p), want)
			r.time.Suspend(time.Hour)
			r.clean(p)
			want = slices.DeleteFunc(want, func(e entry) bool { return e.tombstone && !e.keyless })
			wantEqual(t, "at the horizon", r.entries(p), want)
			r.stopAndVerify()
			r.start(engine.Options{}, 0)
			wantEqual(t, "after a restart", r.entries(r.first("")), want)
		})
	}
}
