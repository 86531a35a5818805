package engine

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/record"
)

// transact appends one batch of a producer's transaction, as only a broker could have.
func (r *rig) transact(producer uint64, control bool, key, value string) {
	const atCRC, atAttributes, atProducer, transactionalFlag, controlFlag = 17, 21, 43, 0x10, 0x20
	var builder record.Builder
	builder.Reset(record.Limits{Max: record.MaxSize})
	must(r.t, builder.Add(&record.Record{Key: []byte(key), Value: []byte(value)}, r.clock.Now().UnixMilli()))
	b, _ := builder.Finish()
	if b[atAttributes+1] |= transactionalFlag; control {
		b[atAttributes+1] |= controlFlag
	}
	binary.BigEndian.PutUint64(b[atProducer:], producer)
	binary.BigEndian.PutUint32(b[atCRC:], crc32.Checksum(b[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
	record.Batch(b).SetLastOffset(r.p.LogEnd())
	r.copyIn(b)
}

func TestOnlyCommittedRecordsDisplaceAndSurvive(t *testing.T) {
	const abort, commit, marker = "\x00\x00\x00\x00", "\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00"
	for _, merge := range []int{1, 9} {
		r := newRig(t, config{"delete.retention.ms": "1s"})
		r.segment("a=1 b=1")
		r.transact(1, false, "a", "aborted")
		r.transact(2, false, "b", "2")
		r.transact(3, false, "c", "1")
		r.segment("")
		r.transact(1, true, abort, marker)
		r.transact(2, true, commit, marker)
		r.transact(3, true, commit, marker)
		r.segment("c=2")
		reader := r.openView(1)[0]
		for _, markers := range []int{3, 1} { // those with no records left go as tombstones do
			r.compactAll(merge)
			r.wantText(0, record.NoEnd, "1\n2\n2\n")
			stored := slices.DeleteFunc(r.storedBatches(r.p.dir.Path), func(b record.Batch) bool { return !b.Control() })
			wantEqual(t, "markers", len(stored), markers)
			r.clock.Advance(time.Second)
		}
		old := make([]byte, 10)
		_, err := reader.ReadAt(t.Context(), old, 0)
		must(t, err)
		wantEqual(t, "the open file", string(old), "1\n1\n2\n1\n2\n")

		r.transact(4, false, "a", "open")
		r.segment("")
		wantError(t, r.p.NewCompaction().Rewrite(t.Context(), 0, 10), syscall.EINVAL)
		r.kill()
		r.start()
		wantEqual(t, "after a restart", r.table(), "map[a:1@0 b:2@3 c:2@8] 0 9")
	}
}
