package engine

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func errorOf[T any](_ T, err error) error { return err }

func TestErrorsMatchTheirSentinelAndTheirErrno(t *testing.T) {
	r := newRig(t, config{"max.message.bytes": "200"})
	r.fill(1)
	want := func(err, sentinel error, errno syscall.Errno) {
		t.Helper()
		wantError(t, err, sentinel)
		wantError(t, err, errno)
	}
	want(errorOf(Open(r.dir, Options{})), ErrLocked, syscall.EBUSY)
	want(errorOf(r.store.Topic("none")), ErrNoTopic, syscall.ENOENT)
	want(errorOf(r.topic.Partition(t.Context(), 9)), ErrNoPartition, syscall.ENOENT)
	want(errorOf(r.p.Cursor("none")), partition.ErrNoCursor, syscall.ENOENT)
	wantEqual(t, "a missing cursor passes for a missing topic", errors.Is(errorOf(r.p.Cursor("none")), ErrNoTopic), false)
	want(errorOf(r.store.CreateTopic("events")), ErrExists, syscall.EEXIST)
	want(errorOf(r.topic.CreatePartition(0)), ErrExists, syscall.EEXIST)
	want(errorOf(r.store.CreateTopic("a/b")), syscall.EINVAL, syscall.EINVAL)
	want(errorOf(r.p.Append(record.Record{Value: make([]byte, 200)})), syscall.EMSGSIZE, syscall.EMSGSIZE)
	want(r.store.RemoveTopic("events"), ErrHasPartitions, syscall.ENOTEMPTY)
	want(r.topic.RemovePartition(0), partition.ErrHasRecords, syscall.ENOTEMPTY)
	r.transact(7, false, "k", "v")
	want(errorOf(r.p.Append(record.Record{})), partition.ErrOpenTransaction, syscall.EBUSY)

	removed, err := r.topic.CreatePartition(1)
	must(t, err)
	must(t, r.topic.RemovePartition(1))
	want(errorOf(removed.Append(record.Record{})), segmentset.ErrRemoved, syscall.ESTALE)
	r.disk.failLogSyncs(syscall.EIO)
	want(r.p.Sync(), partition.ErrFailed, syscall.EIO)
	want(r.store.Close(), partition.ErrFailed, syscall.EIO)
	want(errorOf(r.store.CreateTopic("late")), partition.ErrClosed, syscall.EIO)
	r.startWith(Options{ReadOnly: true})
	want(r.p.Roll(), partition.ErrReadOnly, syscall.EROFS)
}

func TestErrorTypesSayWhereToGoOn(t *testing.T) {
	r := newRig(t, config{"file.delete.delay.ms": "1000"})
	r.fill(6)
	slow, err := view.NewRecordReader(r.p, record.Offsets(0, record.NoEnd))
	must(t, err)
	defer slow.Close()
	must(t, r.p.DeleteBefore(2))
	r.clock.Advance(time.Second)

	outside, ok := errors.AsType[*segmentset.RangeError](errorOf(view.NewRecordReader(r.p, record.Offsets(9, record.NoEnd))))
	wantEqual(t, "a range error for 2 to 6", ok && outside.Start == 2 && outside.End == 6, true)
	behind, ok := errors.AsType[*segmentset.OvertakenError](errorOf(slow.Next(t.Context())))
	wantEqual(t, "an overtaken error for 2", ok && behind.Resume == 2, true)

	log := r.segmentFile(0, ".log")
	r.editFile(log, func(data []byte) []byte { data[4*numberedBatchSize+70] ^= 1; return data })
	damage, ok := errors.AsType[*segment.DamageError](errorOf(r.records(2, record.NoEnd)))
	wantEqual(t, "a damage error for "+log, ok && damage.File == log, true)
	from, to := damage.Offsets()
	wantEqual(t, "the damaged offsets", [2]int64{from, to}, [2]int64{4, 5})
}
