package partition_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/record"
)

// table is what a consumer of the whole partition ends up with.
func table(r *Rig) string {
	records, err := r.Records(r.Partition.Start(), record.NoEnd)
	Must(r.T, err)
	table := map[string]string{}
	for i, rec := range records {
		WantEqual(r.T, "offsets rise", i == 0 || records[i-1].Offset < rec.Offset, true)
		table[string(rec.Key)] = fmt.Sprintf("%s@%d", rec.Value, rec.Offset)
		if rec.Value == nil {
			delete(table, string(rec.Key))
		}
	}
	return fmt.Sprint(table, r.Partition.Start(), r.Partition.End())
}

func TestScanStopsInsideABatch(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	_, _, err := r.Partition.AppendLines([]byte(Numbered(0, 5)))
	Must(t, err)
	var seen []int64
	until, err := r.Partition.NewCompaction().Scan(t.Context(), 1, 3, func(rec *record.Record) bool {
		seen = append(seen, rec.Offset)
		return true
	})
	Must(t, err)
	WantSlice(t, "offsets visited, and the one reached", append(seen, until), []int64{1, 2, 3})
}

func TestOnlyCommittedRecordsDisplaceAndSurvive(t *testing.T) {
	t.Parallel()
	const abort, commit, marker = "\x00\x00\x00\x00", "\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00"
	for _, merge := range []int{1, 9} {
		r := NewRig(t, Config{"delete.retention.ms": "1s"})
		r.AppendSegment("a=1 b=1")
		r.Transact(1, false, "a", "aborted")
		r.Transact(2, false, "b", "2")
		r.Transact(3, false, "c", "1")
		r.AppendSegment("")
		r.Transact(1, true, abort, marker)
		r.Transact(2, true, commit, marker)
		r.Transact(3, true, commit, marker)
		r.AppendSegment("c=2")
		reader := r.OpenView(1)[0]
		for _, markers := range []int{3, 1} { // those with no records left go as tombstones do
			r.CompactAll(merge)
			r.WantText(0, record.NoEnd, "1\n2\n2\n")
			stored := slices.DeleteFunc(r.StoredBatches(r.Partition.Dir().Path), func(b record.Batch) bool { return !b.Control() })
			WantEqual(t, "markers", len(stored), markers)
			r.Clock.Advance(time.Second)
		}
		old := make([]byte, 10)
		_, err := reader.ReadAt(t.Context(), old, 0)
		Must(t, err)
		WantEqual(t, "the open file", string(old), "1\n1\n2\n1\n2\n")

		r.Transact(4, false, "a", "open")
		r.AppendSegment("")
		WantError(t, r.Partition.NewCompaction().Rewrite(t.Context(), 0, 10), syscall.EINVAL)
		r.Kill()
		r.Start()
		WantEqual(t, "after a restart", table(r), "map[a:1@0 b:2@3 c:2@8] 0 9")
	}
}
