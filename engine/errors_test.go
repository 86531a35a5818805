package engine_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func TestErrorsMatchTheirSentinelAndTheirErrno(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"max.message.bytes": "200"})
	r.Fill(1)
	want := func(err, sentinel error, errno syscall.Errno) {
		t.Helper()
		WantError(t, err, sentinel)
		WantError(t, err, errno)
	}
	want(ErrorOf(engine.Open(r.Dir, engine.Options{})), engine.ErrLocked, syscall.EBUSY)
	want(ErrorOf(r.Store.Topic("none")), engine.ErrNoTopic, syscall.ENOENT)
	want(ErrorOf(r.Topic.Partition(t.Context(), 9)), engine.ErrNoPartition, syscall.ENOENT)
	want(ErrorOf(r.Partition.Cursor("none")), partition.ErrNoCursor, syscall.ENOENT)
	WantEqual(t, "a missing cursor passes for a missing topic", errors.Is(ErrorOf(r.Partition.Cursor("none")), engine.ErrNoTopic), false)
	want(ErrorOf(r.Store.CreateTopic("events")), engine.ErrExists, syscall.EEXIST)
	want(ErrorOf(r.Topic.CreatePartition(0)), engine.ErrExists, syscall.EEXIST)
	want(ErrorOf(r.Store.CreateTopic("a/b")), syscall.EINVAL, syscall.EINVAL)
	want(ErrorOf(r.Partition.Append(record.Record{Value: make([]byte, 200)})), syscall.EMSGSIZE, syscall.EMSGSIZE)
	want(r.Store.RemoveTopic("events"), engine.ErrHasPartitions, syscall.ENOTEMPTY)
	want(r.Topic.RemovePartition(0), partition.ErrHasRecords, syscall.ENOTEMPTY)
	r.Transact(7, false, "k", "v")
	want(ErrorOf(r.Partition.Append(record.Record{})), partition.ErrOpenTransaction, syscall.EBUSY)

	removed, err := r.Topic.CreatePartition(1)
	Must(t, err)
	Must(t, r.Topic.RemovePartition(1))
	want(ErrorOf(removed.Append(record.Record{})), segmentset.ErrRemoved, syscall.ESTALE)
	r.Disk.FailLogSyncs(syscall.EIO)
	want(r.Partition.Sync(), partition.ErrFailed, syscall.EIO)
	want(r.Store.Close(), partition.ErrFailed, syscall.EIO)
	want(ErrorOf(r.Store.CreateTopic("late")), partition.ErrClosed, syscall.EIO)
	r.StartWith(engine.Options{ReadOnly: true})
	want(r.Partition.Roll(), partition.ErrReadOnly, syscall.EROFS)
}

func TestErrorTypesSayWhereToGoOn(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"file.delete.delay.ms": "1000"})
	r.Fill(6)
	slow, err := view.NewRecordReader(r.Partition, record.Offsets(0, record.NoEnd))
	Must(t, err)
	defer slow.Close()
	Must(t, r.Partition.DeleteBefore(2))
	r.Clock.Advance(time.Second)

	outside, ok := errors.AsType[*segmentset.RangeError](ErrorOf(view.NewRecordReader(r.Partition, record.Offsets(9, record.NoEnd))))
	WantEqual(t, "a range error for 2 to 6", ok && outside.Start == 2 && outside.End == 6, true)
	behind, ok := errors.AsType[*segmentset.OvertakenError](ErrorOf(slow.Next(t.Context())))
	WantEqual(t, "an overtaken error for 2", ok && behind.Resume == 2, true)

	log := r.SegmentFile(0, ".log")
	r.EditFile(log, func(data []byte) []byte {
		data[4*NumberedBatchSize+70] ^= 1
		return data
	})
	damage, ok := errors.AsType[*segment.DamageError](ErrorOf(r.Records(2, record.NoEnd)))
	WantEqual(t, "a damage error for "+log, ok && damage.File == log, true)
	from, to := damage.Offsets()
	WantEqual(t, "the damaged offsets", [2]int64{from, to}, [2]int64{4, 5})
}
