package engine

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/engine/verify"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestDamageCostsOnlyItsBatch(t *testing.T) {
	fields := map[string]int{"offset": 7, "length": 11, "huge length": 9, "magic": 16, "checksum": 18, "value": 80}
	stops := map[string]func(*rig){
		"a clean stop": (*rig).stop,
		"a crash":      (*rig).kill,
		"losing the indexes": func(r *rig) {
			r.stop()
			for _, path := range r.files(datadir.OffsetsSuffix) {
				must(r.t, os.Remove(path))
			}
		},
	}
	for field, at := range fields {
		for stopName, stop := range stops {
			for _, bad := range []int64{4, 9, 10, 23, 25} {
				t.Run(fmt.Sprintf("%s of batch %d after %s", field, bad, stopName), func(t *testing.T) {
					r := newRig(t, config{"segment.bytes": "1024", "index.interval.bytes": "250"})
					r.fill(26)
					must(t, r.p.Sync())
					stop(r)
					r.editFile(r.segmentFile(bad/10*10, datadir.LogSuffix), func(b []byte) []byte {
						b[int(bad%10)*numberedBatchSize+at] ^= 0x04
						return b
					})
					r.start()
					r.fill(1)
					r.wantDamageOnlyAt(bad, 27)
				})
			}
		}
	}
}

func (r *rig) wantDamageOnlyAt(bad, end int64) {
	t := r.t
	t.Helper()
	wantEqual(t, "the end", r.p.End(), end)
	records, err := r.records(0, record.NoEnd)
	wantError(t, err, syscall.EIO)
	wantEqual(t, "records before the damage", int64(len(records)), bad)
	if advice := fmt.Sprintf("go on from @%d", bad+1); !strings.HasSuffix(err.Error(), advice) {
		t.Fatalf("%q does not say %q", err, advice)
	}
	text, err := r.text(0, record.NoEnd)
	wantError(t, err, syscall.EIO)
	wantEqual(t, "the text before the damage", text, numbered(0, bad))
	_, err = r.text(bad, bad+1)
	wantError(t, err, syscall.EIO)

	r.wantText(0, bad, numbered(0, bad))
	r.wantText(bad+1, record.NoEnd, numbered(bad+1, end))
	records, err = r.records(bad+1, record.NoEnd)
	must(t, err)
	wantEqual(t, "records after the damage", int64(len(records)), end-bad-1)
	stats, err := r.p.Stats(t.Context())
	must(t, err)
	wantError(t, stats.Damage, syscall.EIO)
}

func TestMissingSegmentIsDamageUntilItIsPutBack(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1024"})
	r.fill(25)
	r.stop()
	path := r.segmentFile(10, datadir.LogSuffix)
	must(t, os.Rename(path, path+".away"))
	r.start()
	r.wantReport("offsets 10 to 19 are unreadable")
	for range 2 {
		for _, from := range []int64{0, 10, 12} {
			_, err := r.records(from, record.NoEnd)
			wantError(t, err, syscall.EIO)
			_, err = r.text(from, record.NoEnd)
			wantError(t, err, syscall.EIO)
		}
		r.wantText(0, 10, numbered(0, 10))
		r.wantText(20, record.NoEnd, numbered(20, 25))
		r.stop()
		r.start()
	}
	r.stop()
	must(t, os.Rename(path+".away", path))
	r.start()
	r.wantText(0, record.NoEnd, numbered(0, 25))
}

func TestMissingSegmentIsDamageWithoutASummary(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1024"})
	r.fill(25)
	r.stop()
	must(t, os.Remove(r.segmentFile(10, datadir.LogSuffix)))
	must(t, os.Remove(r.segmentFile(0, datadir.SummarySuffix)))
	r.start()
	_, err := r.text(0, record.NoEnd)
	wantError(t, err, syscall.EIO)
	r.wantReport("offsets 10 to 19 are unreadable")
	r.wantText(20, record.NoEnd, numbered(20, 25))
}

func TestStrayBytesBetweenBatchesCostNoRecord(t *testing.T) {
	r := newRig(t, nil)
	r.fill(3)
	r.stop()
	r.editFile(r.segmentFile(0, datadir.LogSuffix), func(log []byte) []byte {
		return slices.Insert(log, numberedBatchSize, []byte("garbagegarbage\n")...)
	})
	must(t, os.Remove(r.segmentFile(0, datadir.SummarySuffix)))
	r.start()
	r.wantReport("is damaged")
	for from := range int64(3) {
		r.wantText(from, record.NoEnd, numbered(from, 3))
	}
	v := verify.Verifier{Found: func(error, bool) {}}
	must(t, v.Verify(t.Context(), r.dir))
	wantEqual(t, "damage that verify finds", v.Damaged, 1)
}
