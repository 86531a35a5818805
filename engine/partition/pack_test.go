package partition_test

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
	"topicfs/internal/sys/vfs"
)

func storedBatches(r *Rig) []record.Batch { return r.StoredBatches(r.PartitionDir()) }

func datedNow(r *Rig, value string) []record.Record {
	return []record.Record{{Value: []byte(value), Timestamp: r.Clock.Now().UnixMilli()}}
}

func TestPackingKeepsRecordsAndAges(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	for range 300 {
		r.Fill(1)
		r.Clock.Advance(time.Millisecond)
	}
	Must(t, r.Partition.Roll())
	want, err := r.Records(0, record.NoEnd)
	Must(t, err)
	r.Clock.Advance(time.Hour)
	before, err := r.Partition.Segments(t.Context())
	Must(t, err)

	r.PackAll()
	after, err := r.Partition.Segments(t.Context())
	Must(t, err)
	WantEqual(t, "the segment has halved", after[0].Bytes < before[0].Bytes/2, true)
	after[0].Bytes = before[0].Bytes
	WantEqual(t, "offsets and ages", after[0], before[0])
	r.NowAndAfterRestarts(func() { r.WantRecords(want, 37) })
}

func TestAMissingSegmentIsStillNoticedAfterPacking(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	for range 3 {
		r.Fill(100)
		r.PackAll()
	}
	WantEqual(t, "where offsets may be missing", r.Partition.Dir().Gaps(), segment.NoGaps)
	r.Stop()
	Must(t, os.Remove(r.SegmentFile(100, datadir.LogSuffix)))
	r.Start()
	text, err := r.Text(0, record.NoEnd)
	WantError(t, err, syscall.EIO)
	WantEqual(t, "the text before the hole", text, Numbered(0, 100))
}

func TestABatchThatItsProducerCompressedStaysAsItCame(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{"producer", "snappy", "zstd"} {
		r := NewRig(t, nil)
		r.Fill(100)
		sent := wiretest.Batch{Producer: -1, Sequence: -1, Compressed: true, Records: datedNow(r, strings.Repeat("ab", 200))}.Encode()
		_, _, err := r.Partition.AppendBatches(sent)
		Must(t, err)
		r.Fill(100)
		want := storedBatches(r)[100]
		Must(t, r.Topic.Configure(Config{"compression.type": compression}))
		r.PackAll()
		packed := storedBatches(r)
		WantEqual(t, "the others are joined", len(packed) < 6, true)
		WantEqual(t, compression+" keeps the batch", slices.ContainsFunc(packed, func(b record.Batch) bool { return bytes.Equal(b, want) }), true)
	}
}

func TestLinesThatAnAppendCompressedAreJoinedToo(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{"gzip", "snappy", "lz4", "zstd"} {
		r := NewRig(t, Config{"compression.type": compression})
		for i := range 100 {
			_, _, err := r.Partition.AppendLines(fmt.Appendf(nil, "%d %s\n", i, strings.Repeat("frame ", 100)))
			Must(t, err)
		}
		WantEqual(t, "the codec of a line", storedBatches(r)[0].Codec().String(), compression)
		r.PackAll()
		WantEqual(t, compression+" batches", len(storedBatches(r)), 2)
	}
}

func TestHistoryIsCompressedOnceThatIsAskedFor(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1000)
	r.PackAll()
	for _, b := range storedBatches(r) {
		WantEqual(t, "the codec by default", b.Codec(), record.None)
	}
	Must(t, r.Topic.Configure(Config{"compression.type": "zstd", "max.message.bytes": "20000"}))
	r.PackAll()
	for _, b := range storedBatches(r)[1:] {
		WantEqual(t, "the codec", b.Codec(), record.Zstd)
		WantEqual(t, "a batch fits max.message.bytes even when it is inflated", b.Count() < 20000/32, true)
	}
	r.NowAndAfterRestarts(func() { r.WantText(0, record.NoEnd, Numbered(0, 1000)) })
}

func TestARetryIsKnownAfterPacking(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	const count = 100
	send := func(i int64) (int64, error) {
		b := wiretest.Batch{Producer: wiretest.FirstProducer + i%2, Sequence: int32(i / 2), Records: datedNow(r, "v")}
		receipt, err := r.Partition.Produce(t.Context(), b.Encode())
		return receipt.Offset, err
	}
	for i := range int64(count) {
		Must(t, ErrorOf(send(i)))
	}
	r.PackAll()
	WantEqual(t, "batches: the first, the joined one, and each producer's last five", len(storedBatches(r)), 12)
	r.NowAndAfterRestarts(func() {
		for i := int64(count - 2*segment.RecentBatches); i < count; i++ {
			offset, err := send(i)
			Must(t, err)
			WantEqual(t, "the offset of a retry", offset, i)
		}
		WantError(t, ErrorOf(send(count+2)), syscall.EINVAL)
		r.WantBounds(0, count)
	})
}

func TestPackingKeepsAbortedRecordsHiddenAndWaitsForOpenOnes(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	transact := func(producer int64, value string) {
		for i := range 50 {
			b := wiretest.Batch{Offset: r.Partition.LogEnd(), Producer: producer, Sequence: int32(i), Transactional: true, Records: datedNow(r, value)}
			r.CopyIn(b.Encode())
		}
	}
	end := func(producer int64, commits bool) {
		r.CopyIn(wiretest.Marker(r.Partition.LogEnd(), Epoch.UnixMilli(), producer, commits).Encode())
	}
	transact(1, "aborted")
	transact(2, "committed")
	end(1, false)
	r.PackAll()
	WantEqual(t, "batches beside an open transaction", len(storedBatches(r)), 101)
	end(2, true)
	r.PackAll()
	WantEqual(t, "fewer batches afterwards", len(storedBatches(r)) < 20, true)
	r.NowAndAfterRestarts(func() { r.WantText(0, record.NoEnd, strings.Repeat("committed\n", 50)) })
}

func TestPackingJoinsNoBatchesWhoseHeadersDiffer(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"message.timestamp.type": "LogAppendTime"})
	r.Fill(50)
	r.Clock.Advance(time.Second)
	r.Fill(50)
	Must(t, r.Topic.Configure(Config{"message.timestamp.type": "CreateTime"}))
	r.Fill(50)
	later := record.Batch(wiretest.Batch{Offset: 150, Producer: -1, Records: datedNow(r, "v")}.Encode())
	later.SetLeaderEpoch(3)
	r.CopyIn(later)
	r.Fill(49)
	Must(t, r.Partition.DeleteBefore(20))
	r.PackAll()
	var firsts []int64
	for _, b := range storedBatches(r) {
		firsts = append(firsts, b.FirstOffset())
	}
	WantSlice(t, "where batches begin", firsts, []int64{0, 1, 20, 50, 100, 150})
}

func TestPackingLeavesDamageAlone(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(100)
	Must(t, r.Partition.Roll())
	path := r.SegmentFile(0, datadir.LogSuffix)
	r.EditFile(path, func(b []byte) []byte { b[50*NumberedBatchSize+80]++; return b })
	want := r.ReadFile(path)
	r.PackAll()
	r.WantReport("a damaged segment is not packed")
	WantEqual(t, "the log is the same", bytes.Equal(r.ReadFile(path), want), true)
	WantSlice(t, "files left over", r.Files(datadir.CleanedSuffix), nil)
}

func TestDamageThatAnEstimateMeetsIsReported(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(100)
	Must(t, r.Partition.Roll())
	r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func(b []byte) []byte { b[50*NumberedBatchSize+80]++; return b })
	_, found, err := r.Partition.NextToPack(t.Context(), 0, partition.Routinely)
	Must(t, err)
	WantEqual(t, "it is to be packed", found, false)
	r.WantReport("a damaged segment is not packed")
}

// miswritingFS changes a record in each rewritten segment, and gives its batch the right checksum.
type miswritingFS struct{ vfs.OS }

type miswrittenFile struct{ vfs.File }

func (d miswritingFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := d.OS.OpenFile(path, flag)
	if err == nil && strings.HasSuffix(path, datadir.CleanedSuffix) {
		f = miswrittenFile{f}
	}
	return f, err
}

func (f miswrittenFile) WriteAt(p []byte, position int64) (int, error) {
	first, _ := record.Split(p)
	wrong := Rewritten(first, func(b []byte) []byte { return bytes.Replace(b, []byte("record"), []byte("RECORD"), 1) })
	return f.File.WriteAt(slices.Concat(wrong, p[len(first):]), position)
}

func TestAPackedCopyThatDiffersIsThrownAway(t *testing.T) {
	t.Parallel()
	r := NewRigIn(t, t.TempDir(), engine.Options{FS: miswritingFS{}}, nil)
	r.Fill(100)
	WantError(t, ErrorOf(r.Partition.Pack(t.Context(), 0)), segment.ErrInconsistent)
	WantEqual(t, "batches", len(storedBatches(r)), 100)
	r.NowAndAfterRestarts(func() { r.WantText(0, record.NoEnd, Numbered(0, 100)) })
}

// rewriteWatchingFS calls onRewrite whenever a rewritten segment is begun.
type rewriteWatchingFS struct {
	vfs.OS
	onRewrite func()
}

func (d *rewriteWatchingFS) OpenFile(path string, flag int) (vfs.File, error) {
	if strings.HasSuffix(path, datadir.CleanedSuffix) {
		d.onRewrite()
	}
	return d.OS.OpenFile(path, flag)
}

func TestDeletingForRoomFreesItsSpaceEvenBesideAPacking(t *testing.T) {
	t.Parallel()
	disk := &rewriteWatchingFS{}
	r := NewRigIn(t, t.TempDir(), engine.Options{FS: disk}, nil)
	r.Fill(1000)
	Must(t, r.Partition.Roll())
	var deleting errgroup.Group
	disk.onRewrite = sync.OnceFunc(func() {
		deleting.Go(func() error {
			_, _, err := r.Partition.DeleteOldest(500*NumberedBatchSize, 1, record.NoEnd)
			return err
		})
		for r.Partition.Start() == 0 {
			runtime.Gosched()
		}
	})
	Must(t, ErrorOf(r.Partition.Pack(t.Context(), 0)))
	Must(t, deleting.Wait())
	WantEqual(t, "the first offset on the disk", storedBatches(r)[0].FirstOffset(), r.Partition.Start())
}

func TestPackingKeepsABrokersFilesOfProducers(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(100)
	for _, suffix := range []string{datadir.ProducerStateSuffix, datadir.TxnIndexSuffix} {
		Must(t, os.WriteFile(r.SegmentFile(0, suffix), nil, 0o600))
	}
	r.PackAll()
	WantEqual(t, "the files", len(r.Files(datadir.ProducerStateSuffix))+len(r.Files(datadir.TxnIndexSuffix)), 2)
	Must(t, r.Partition.DeleteBefore(100))
	WantSlice(t, "the lineage of a deleted segment", r.Files(datadir.LineageSuffix), nil)
}

func TestACopyResumesAndRepeatsWhicheverSideHasPacked(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{"producer", "zstd"} {
		source, copied := NewRig(t, nil), NewRig(t, nil)
		Must(t, source.Topic.Configure(Config{"compression.type": compression}))
		source.Fill(100)
		loose := source.Batches(0)
		copied.CopyIn(loose)
		source.Fill(100)
		source.PackAll()
		copied.CopyIn(source.Batches(100))
		copied.CopyIn(source.Batches(0))
		copied.PackAll()
		copied.CopyIn(loose)
		copied.CopyIn(source.Batches(0))
		want, err := source.Records(0, record.NoEnd)
		Must(t, err)
		WantEqual(t, "where offsets may be missing", copied.Partition.Dir().Gaps(), segment.NoGaps)
		copied.NowAndAfterRestarts(func() { copied.WantRecords(want, 23) })
	}
}
