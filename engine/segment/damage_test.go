package segment_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/verify"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestDamageCostsOnlyItsBatch(t *testing.T) {
	t.Parallel()
	fields := map[string]int{"offset": 7, "length": 11, "huge length": 9, "magic": 16, "checksum": 18, "value": 80}
	stops := map[string]func(*Rig){
		"a clean stop": (*Rig).Stop,
		"a crash":      (*Rig).Kill,
		"losing the indexes": func(r *Rig) {
			r.Stop()
			for _, path := range r.Files(datadir.OffsetsSuffix) {
				Must(r.T, os.Remove(path))
			}
		},
	}
	for field, at := range fields {
		for stopName, stop := range stops {
			for _, bad := range []int64{4, 9, 10, 23, 25} {
				t.Run(fmt.Sprintf("%s of batch %d after %s", field, bad, stopName), func(t *testing.T) {
					r := NewRig(t, Config{"segment.bytes": "1024", "index.interval.bytes": "250"})
					r.Fill(26)
					Must(t, r.Partition.Sync())
					stop(r)
					r.EditFile(r.SegmentFile(bad/10*10, datadir.LogSuffix), func(b []byte) []byte {
						b[int(bad%10)*NumberedBatchSize+at] ^= 0x04
						return b
					})
					r.Start()
					r.Fill(1)
					wantDamageOnlyAt(r, bad, 27)
				})
			}
		}
	}
}

func wantDamageOnlyAt(r *Rig, bad, end int64) {
	t := r.T
	t.Helper()
	WantEqual(t, "the end", r.Partition.End(), end)
	records, err := r.Records(0, record.NoEnd)
	WantError(t, err, syscall.EIO)
	WantEqual(t, "records before the damage", int64(len(records)), bad)
	if advice := fmt.Sprintf("go on from @%d", bad+1); !strings.HasSuffix(err.Error(), advice) {
		t.Fatalf("%q does not say %q", err, advice)
	}
	text, err := r.Text(0, record.NoEnd)
	WantError(t, err, syscall.EIO)
	WantEqual(t, "the text before the damage", text, Numbered(0, bad))
	_, err = r.Text(bad, bad+1)
	WantError(t, err, syscall.EIO)

	r.WantText(0, bad, Numbered(0, bad))
	r.WantText(bad+1, record.NoEnd, Numbered(bad+1, end))
	records, err = r.Records(bad+1, record.NoEnd)
	Must(t, err)
	WantEqual(t, "records after the damage", int64(len(records)), end-bad-1)
	stats, err := r.Partition.Stats(t.Context())
	Must(t, err)
	WantError(t, stats.Damage, syscall.EIO)
}

func TestMissingSegmentIsDamageUntilItIsPutBack(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1024"})
	r.Fill(25)
	r.Stop()
	path := r.SegmentFile(10, datadir.LogSuffix)
	Must(t, os.Rename(path, path+".away"))
	r.Start()
	r.WantReport("offsets 10 to 19 are unreadable")
	for range 2 {
		for _, from := range []int64{0, 10, 12} {
			_, err := r.Records(from, record.NoEnd)
			WantError(t, err, syscall.EIO)
			_, err = r.Text(from, record.NoEnd)
			WantError(t, err, syscall.EIO)
		}
		r.WantText(0, 10, Numbered(0, 10))
		r.WantText(20, record.NoEnd, Numbered(20, 25))
		r.Stop()
		r.Start()
	}
	r.Stop()
	Must(t, os.Rename(path+".away", path))
	r.Start()
	r.WantText(0, record.NoEnd, Numbered(0, 25))
}

func TestMissingSegmentIsDamageWithoutASummary(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1024"})
	r.Fill(25)
	r.Stop()
	Must(t, os.Remove(r.SegmentFile(10, datadir.LogSuffix)))
	Must(t, os.Remove(r.SegmentFile(0, datadir.SummarySuffix)))
	r.Start()
	_, err := r.Text(0, record.NoEnd)
	WantError(t, err, syscall.EIO)
	r.WantReport("offsets 10 to 19 are unreadable")
	r.WantText(20, record.NoEnd, Numbered(20, 25))
}

func TestStrayBytesBetweenBatchesCostNoRecord(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(3)
	r.Stop()
	r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func(log []byte) []byte {
		return slices.Insert(log, NumberedBatchSize, []byte("garbagegarbage\n")...)
	})
	Must(t, os.Remove(r.SegmentFile(0, datadir.SummarySuffix)))
	r.Start()
	r.WantReport("is damaged")
	for from := range int64(3) {
		r.WantText(from, record.NoEnd, Numbered(from, 3))
	}
	v := verify.Verifier{Found: func(error, bool) {}}
	Must(t, v.Verify(t.Context(), r.Dir))
	WantEqual(t, "damage that verify finds", v.Damaged, 1)
}
