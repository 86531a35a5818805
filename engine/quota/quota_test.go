package quota_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

const (
	limit = 2 << 20
	// line is where the headroom starts, which is the last tenth of the limit.
	line = limit - limit/10
	// A segment is a 32nd of the limit, so it takes six records of this size. About 125 fit below the line.
	recordSize = 10_000
)

var keptForEver = Config{"retention.ms": "-1"}

func newRig(t *testing.T, settings Config) *Rig {
	return NewRigIn(t, t.TempDir(), engine.Options{MaxBytes: limit}, settings)
}

func addTopic(r *Rig, name string, settings Config) *partition.Partition {
	return r.AddPartition(r.AddTopic(name, settings), 0)
}

// write appends up to count records that have the same key, and returns the first refusal.
// It checks that the directory never passes its limit.
func write(r *Rig, p *partition.Partition, count int) error {
	r.T.Helper()
	for range count {
		_, err := p.Append(record.Record{Key: []byte("k"), Value: make([]byte, recordSize)})
		if err != nil {
			return err
		}
		if used(r) > limit {
			r.T.Fatalf("the directory takes %d bytes", used(r))
		}
	}
	return nil
}

func used(r *Rig) int64 {
	bytes, _ := r.Store.DiskUse()
	return bytes
}

// wantJustEnoughCut checks that the directory is below a line, by no more than a segment with its indexes.
func wantJustEnoughCut(r *Rig, line int64) {
	r.T.Helper()
	const segmentWithIndexes = 100_000
	if used(r) > line || used(r) < line-segmentWithIndexes {
		r.T.Fatalf("the directory takes %d bytes, and the line is at %d", used(r), line)
	}
}

func TestTheLargestTopicLosesItsOldestRecords(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	small := addTopic(r, "small", nil)
	Must(t, write(r, small, 10))
	Must(t, write(r, r.Partition, 108))
	WantEqual(t, "the large topic's start while there is room", r.Partition.Start(), 0)
	Must(t, write(r, small, 30))
	WantEqual(t, "the writer's own start", small.Start(), 0)
	wantJustEnoughCut(r, line)
	r.WantReport("offsets 0 to 5 were deleted")
}

func TestThePartitionWithTheOldestSegmentIsCutFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	old := r.AddPartition(r.Topic, 1)
	Must(t, write(r, old, 40))
	r.Clock.Advance(time.Minute)
	Must(t, write(r, r.Partition, 108))
	WantEqual(t, "the newer partition's start", r.Partition.Start(), 0)
	wantJustEnoughCut(r, line)
}

func TestRecordsThatMustBeKeptAreNeverDeleted(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]Config{"kept for ever": keptForEver, "compacted": {"cleanup.policy": "compact"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, settings)
			err := write(r, r.Partition, 300)
			WantError(t, err, datadir.ErrOverQuota)
			WantError(t, err, syscall.ENOSPC)
			WantEqual(t, "the start", r.Partition.Start(), 0)
			WantEqual(t, "the refusal came at the line", used(r) > line-3*recordSize && used(r) < line+3*recordSize, true)
			WantEqual(t, "it is out of space", r.Partition.IsOutOfSpace(), true)

			Must(t, r.Partition.DeleteBefore(30))
			Must(t, write(r, r.Partition, 20))
		})
	}
}

func TestASmallTopicGoesOnInTheHeadroom(t *testing.T) {
	t.Parallel()
	r := newRig(t, keptForEver)
	small := addTopic(r, "small", keptForEver)
	WantError(t, write(r, r.Partition, 300), syscall.ENOSPC)
	Must(t, write(r, small, 10))
	WantError(t, write(r, r.Partition, 1), syscall.ENOSPC)
	WantError(t, write(r, small, 20), syscall.ENOSPC)
}

func TestOtherWritersCutATopicOnlyDownToATwentiethOfTheLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	Must(t, write(r, r.Partition, 60))
	WantError(t, write(r, addTopic(r, "kept", keptForEver), 300), syscall.ENOSPC)
	r.WantBounds(54, 60) // Whole segments go, for as long as more than a twentieth is left.
}

func TestTombstonesAreTakenWhenValuesAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{"cleanup.policy": "compact"})
	WantError(t, write(r, r.Partition, 300), syscall.ENOSPC)
	_, err := r.Partition.Append(record.Record{Key: make([]byte, 2*recordSize)})
	Must(t, err)
}

func TestFilesKeptForAReaderGoBeforeAnyRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	Must(t, write(r, r.Partition, 108))
	reader := r.OpenView(1)[0]
	Must(t, r.Partition.DeleteBefore(60))
	WantEqual(t, "segments kept for the reader", len(r.Files(datadir.LogSuffix+datadir.DeletedSuffix)), 10)
	Must(t, write(r, r.Partition, 42))
	r.WantBounds(60, 150)
	_, err := reader.ReadAt(t.Context(), make([]byte, 1), 0)
	WantError(t, err, syscall.ESTALE)
}

func TestCompactionComesBeforeDeletion(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	compacted := addTopic(r, "compacted", Config{"cleanup.policy": "compact"})
	r.Store.OnShortage(partition.Cleaner{Compact: func(p *partition.Partition) {
		rollErr := p.Roll()
		_, err := CompactOnce(t.Context(), p, 10, 100)
		if err := errors.Join(rollErr, err); err != nil {
			t.Error(err)
		}
	}})
	Must(t, write(r, compacted, 60))
	Must(t, write(r, r.Partition, 108))
	r.WantBounds(0, 108)
	WantEqual(t, "the compacted topic's records", compacted.Meters().DiskBytes/recordSize, 1)
}

func TestALowerLimitIsEnforcedWhenTheStoreOpens(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	Must(t, write(r, r.Partition, 108))
	r.Stop()
	r.StartWith(engine.Options{MaxBytes: limit / 2})
	wantJustEnoughCut(r, line/2)
}

func TestWritesGoOnWhileRoomIsMade(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	r.Store.OnShortage(partition.Cleaner{Compact: func(*partition.Partition) {}, Pack: func(*partition.Partition) {}})
	mayDelete := make(chan struct{})
	r.Disk.BeforeLogSync.Store(new(func() { <-mayDelete }))
	for used(r) < line+limit/40 {
		Must(t, write(r, r.Partition, 1))
	}
	WantEqual(t, "the start while the deletion waits for its sync", r.Partition.Start(), 0)
	close(mayDelete)
	Must(t, write(r, r.Partition, 300))
	if used(r) > line+limit/20+recordSize || used(r) < line-100_000 {
		t.Errorf("the directory takes %d bytes, and the line is at %d", used(r), line)
	}
}

// Each partition has one segment, and the one written longest ago is the next to be written.
func TestDeletionSparesTheWritesThatGoOnMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	r.Store.OnShortage(partition.Cleaner{Compact: func(*partition.Partition) {}, Pack: func(*partition.Partition) {}})
	partitions := []*partition.Partition{r.Partition}
	for number := 1; number < 40; number++ {
		partitions = append(partitions, r.AddPartition(r.Topic, number))
	}
	for i := range 400 {
		p := partitions[i%len(partitions)]
		r.Clock.Advance(time.Millisecond)
		Must(t, write(r, p, 1))
		Must(t, r.Store.Sync())
		if p.Start() == p.End() {
			t.Fatalf("write %d was deleted at once", i)
		}
	}
}
