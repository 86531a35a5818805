package partition_test

import (
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/record"
)

func wantSyncs(r *Rig, when string, want int) {
	r.T.Helper()
	WantEqual(r.T, "syncs "+when, r.Disk.Logs().Syncs, want)
}

func TestFlushMsCountsFromTheOldestUnsyncedRecord(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"flush.ms": "500"})
	for round := range 2 {
		r.Fill(1)
		r.Clock.Advance(499 * time.Millisecond)
		r.Fill(1)
		wantSyncs(r, "before the time", round)
		r.Clock.Advance(time.Millisecond)
		wantSyncs(r, "at the time", round+1)
		r.Clock.Advance(time.Hour)
		wantSyncs(r, "while idle", round+1)
	}
}

func TestFlushMsOfZeroSyncsEveryAppend(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"flush.ms": "0"})
	r.Fill(3)
	wantSyncs(r, "after three appends", 3)
}

func TestLoweringFlushMsCoversEarlierRecords(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"flush.ms": "1h"})
	r.Fill(1)
	Must(t, r.Topic.Configure(Config{"flush.ms": "10"}))
	r.Clock.Advance(10 * time.Millisecond)
	wantSyncs(r, "at the new time", 1)
}

func TestFlushMessages(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"flush.messages": "3"})
	for appended := 1; appended <= 7; appended++ {
		r.Fill(1)
		wantSyncs(r, "so far", appended/3)
	}
}

func TestSyncReachesEveryUnsyncedSegmentOnce(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1024"})
	r.Fill(25)
	wantSyncs(r, "by rolling", 0)
	Must(t, r.Partition.Sync())
	Must(t, r.Partition.Sync())
	wantSyncs(r, "for three segments", 3)
}

func TestFailedSyncStopsWritesButNotReads(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(2)
	r.Disk.FailLogSyncs(syscall.EIO)
	r.Clock.Advance(time.Second)
	r.WantReport("refuses writes")
	r.Disk.FailLogSyncs(nil)
	WantError(t, r.Partition.Sync(), syscall.EIO)
	_, err := r.Partition.Append(record.Record{})
	WantError(t, err, syscall.EIO)
	r.WantText(0, record.NoEnd, Numbered(0, 2))
}

func TestRecordsAreSyncedWhileSummariesAreBeingSaved(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	r.WhileSavingASummary(func() {
		r.Fill(1)
		WantEqual(t, "unsynced bytes at first", r.Partition.Meters().UnsyncedBytes, NumberedBatchSize)
		r.Clock.Advance(time.Second)
		WantEqual(t, "unsynced bytes once flush.ms is over", r.Partition.Meters().UnsyncedBytes, 0)
	})
}
