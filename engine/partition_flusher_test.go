package engine

import (
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/record"
)

func (r *rig) wantSyncs(when string, want int) {
	r.t.Helper()
	wantEqual(r.t, "syncs "+when, r.disk.logs().syncs, want)
}

func TestFlushMsCountsFromTheOldestUnsyncedRecord(t *testing.T) {
	r := newRig(t, config{"flush.ms": "500"})
	for round := range 2 {
		r.fill(1)
		r.clock.Advance(499 * time.Millisecond)
		r.fill(1)
		r.wantSyncs("before the time", round)
		r.clock.Advance(time.Millisecond)
		r.wantSyncs("at the time", round+1)
		r.clock.Advance(time.Hour)
		r.wantSyncs("while idle", round+1)
	}
}

func TestFlushMsOfZeroSyncsEveryAppend(t *testing.T) {
	r := newRig(t, config{"flush.ms": "0"})
	r.fill(3)
	r.wantSyncs("after three appends", 3)
}

func TestLoweringFlushMsCoversEarlierRecords(t *testing.T) {
	r := newRig(t, config{"flush.ms": "1h"})
	r.fill(1)
	must(t, r.topic.Configure(config{"flush.ms": "10"}))
	r.clock.Advance(10 * time.Millisecond)
	r.wantSyncs("at the new time", 1)
}

func TestFlushMessages(t *testing.T) {
	r := newRig(t, config{"flush.messages": "3"})
	for appended := 1; appended <= 7; appended++ {
		r.fill(1)
		r.wantSyncs("so far", appended/3)
	}
}

func TestSyncReachesEveryUnsyncedSegmentOnce(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1024"})
	r.fill(25)
	r.wantSyncs("by rolling", 0)
	must(t, r.p.Sync())
	must(t, r.p.Sync())
	r.wantSyncs("for three segments", 3)
}

func TestFailedSyncStopsWritesButNotReads(t *testing.T) {
	r := newRig(t, nil)
	r.fill(2)
	r.disk.failLogSyncs(syscall.EIO)
	r.clock.Advance(time.Second)
	r.wantReport("refuses writes")
	r.disk.failLogSyncs(nil)
	wantError(t, r.p.Sync(), syscall.EIO)
	_, err := r.p.Append(record.Record{})
	wantError(t, err, syscall.EIO)
	r.wantText(0, record.NoEnd, numbered(0, 2))
}

func TestRecordsAreSyncedWhileSummariesAreBeingSaved(t *testing.T) {
	r := newRig(t, nil)
	r.p.upkeep.summarizing.Lock()
	defer r.p.upkeep.summarizing.Unlock()
	r.fill(1)
	r.clock.Advance(time.Second)
	wantEqual(t, "synced offset", r.p.durability.syncedEnd.Load(), 1)
}
