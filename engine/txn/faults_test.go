package txn_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/vfs/crashfs"
)

func newRigInMemory(t *testing.T) (*Rig, *crashfs.Disk) {
	t.Helper()
	disk := crashfs.New(func() time.Time { return Epoch })
	return NewRigIn(t, "/", engine.Options{FS: disk}, nil), disk
}

// isSyncOf reports whether a call is a sync of a file or a directory with that name.
func isSyncOf(call crashfs.Call, name string) bool {
	return (call.Op == crashfs.Sync || call.Op == crashfs.SyncDir) && filepath.Base(call.Path) == name
}

// atSyncOfTheLog runs f before the count'th sync of the coordinator's log from now. A commit's first is that
// of its decision, and its second comes when its cursors are saved.
func atSyncOfTheLog(disk *crashfs.Disk, count int, f func()) {
	disk.Before = func(call crashfs.Call) error {
		if isSyncOf(call, datadir.TransactionsFile) {
			if count--; count == 0 {
				f()
			}
		}
		return nil
	}
}

func cutPower(disk *crashfs.Disk) *crashfs.Disk { return disk.PowerCut(rand.New(rand.NewPCG(1, 1)), 0) }

func TestACursorThatIsMovedDuringACommitStaysThere(t *testing.T) {
	t.Parallel()
	for _, sync := range []int{1, 2} {
		t.Run(fmt.Sprint("at sync ", sync), func(t *testing.T) {
			r, disk := newRigInMemory(t)
			r.Fill(3)
			var cut *crashfs.Disk
			atSyncOfTheLog(disk, sync, func() {
				Must(t, r.Partition.SetCursor(cursor, 3))
				cut = cutPower(disk)
			})
			Must(t, begin(r, "out").Commit(0, 2))
			r.WantCursor(cursor, 3)
			wantText(r, Numbered(0, 3)+"out\n")
			r.Stop()
			r.StartWith(engine.Options{FS: cut})
			r.WantCursor(cursor, 3)
		})
	}
}

func TestACommitThatIsTriedAgainMovesNoCursorBack(t *testing.T) {
	t.Parallel()
	r, disk := newRigInMemory(t)
	r.Fill(3)
	c := r.Store.Transactions()
	faulty := r.AddPartition(r.Topic, 1)
	who := newClient(r)
	Must(t, c.AddOffsets(who, txn.MayJoin,
		txn.Offset{Partition: r.Partition, Cursor: cursor, To: partition.Cursor{Offset: 1}},
		txn.Offset{Partition: faulty, Cursor: cursor}))
	disk.Before = func(call crashfs.Call) error {
		if call.Op == crashfs.Rename && strings.Contains(call.Path, "events-1") {
			return syscall.EIO
		}
		return nil
	}
	WantError(t, ErrorOf(c.End(who, commit)), txn.ErrUnfinished)
	r.WantCursor(cursor, 1)
	Must(t, r.Partition.Commit(cursor, partition.Cursor{Offset: 3}))
	disk.Before = nil
	r.Clock.Advance(time.Second)
	Must(t, ErrorOf(faulty.Cursor(cursor)))
	r.WantCursor(cursor, 3)
}

func TestRecordsThatAFailedSyncHasLostAreNotCommittedAfterAReload(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	who := newClient(r)
	Must(t, produce(r, who, txn.MayJoin, "lost"))
	Must(t, r.Store.Transactions().AddOffsets(who, txn.MayJoin, txn.Offset{Partition: r.Partition, Cursor: cursor}))
	r.Disk.FailLogSyncs(syscall.EIO)
	WantError(t, r.Partition.Sync(), syscall.EIO)
	r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func([]byte) []byte { return nil })
	r.TakeOver()
	r.Handover.Resumed()
	WantError(t, ErrorOf(r.Store.Transactions().End(who, commit)), txn.ErrAborted)
	WantError(t, ErrorOf(r.Partition.Cursor(cursor)), partition.ErrNoCursor)
}

func TestAPowerCutBringsBackNoPartitionThatACommitHasLeftOut(t *testing.T) {
	t.Parallel()
	r, disk := newRigInMemory(t)
	Must(t, begin(r, "earlier").Commit(0, 0))
	removed := r.AddPartition(r.Topic, 1)
	direct := begin(r, "here")
	Must(t, appendLine(direct.Writer(removed), "there"))
	var cut *crashfs.Disk
	disk.Before = func(call crashfs.Call) error {
		if isSyncOf(call, "data") && !r.Topic.HasPartition(1) {
			disk.Before = nil
			Must(t, direct.Commit(0, 0))
			cut = cutPower(disk)
		}
		return nil
	}
	Must(t, r.Topic.DropPartition(1))
	r.Stop()
	r.StartWith(engine.Options{FS: cut})
	wantText(r, "earlier\nhere\n")
	WantEqual(t, "the partition is back", r.Topic.HasPartition(1), false)
}

// A stage with no output needs no room for records, but each of its commits would take some of the reserve.
func TestNoTransactionBeginsOnAFullDisk(t *testing.T) {
	t.Parallel()
	r, disk := newRigInMemory(t)
	open := begin(r, "open")
	disk.Before = func(call crashfs.Call) error {
		_, noReserve := disk.Clone().Stat(filepath.Join(r.Dir, datadir.ReserveFile))
		if call.Op == crashfs.Write && (noReserve == nil || filepath.Base(call.Path) == datadir.ReserveFile) {
			return syscall.ENOSPC
		}
		return nil
	}
	Must(t, open.Commit(0, 0))
	WantError(t, ErrorOf(r.Store.Transactions().Begin(r.Partition, cursor)), datadir.ErrDiskFull)
	disk.Before = nil
	Must(t, begin(r, "later").Commit(0, 0))
	wantText(r, "open\nlater\n")
}

func TestTheLogStaysBoundedWhileNoTransactionEnds(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	who := newClient(r)
	offset := txn.Offset{Partition: r.Partition, Cursor: cursor, To: partition.Cursor{Note: strings.Repeat("n", 4000)}}
	for range 600 {
		Must(t, r.Store.Transactions().AddOffsets(who, txn.MayJoin, offset))
	}
	WantEqual(t, "the log is bounded", len(r.ReadFile(filepath.Join(r.Dir, datadir.TransactionsFile))) < 2<<20, true)
}

func TestTheFormatVersionComesDownAfterACrashBeforeTheLogWasMade(t *testing.T) {
	t.Parallel()
	r, disk := newRigInMemory(t)
	var cut *crashfs.Disk
	disk.Before = func(call crashfs.Call) error {
		if _, noLog := disk.Clone().Stat(filepath.Join(r.Dir, datadir.TransactionsFile)); noLog != nil {
			cut = cutPower(disk)
		}
		return nil
	}
	Must(t, begin(r, "out").Commit(0, 0))
	r.Stop()
	wantVersion := func(want string) {
		found, err := vfs.ReadFile(cut, filepath.Join(r.Dir, datadir.VersionFile))
		Must(t, err)
		WantEqual(t, "the version", string(found), want)
	}
	wantVersion(datadir.VersionUntidy)
	r.StartWith(engine.Options{FS: cut})
	r.Stop()
	wantVersion(datadir.Version)
}

// Recovery knows a committed transaction by its first offset, so it would abort one that had lost that.
func TestAnOpenTransactionIsNotDeletedThoughReadersSeeIt(t *testing.T) {
	t.Parallel()
	r := NewRigIn(t, t.TempDir(), engine.Options{ReadUncommitted: true, MaxBytes: 8 << 20}, nil)
	r.Fill(1)
	direct := begin(r, "first")
	Must(t, r.Partition.Roll())
	Must(t, appendLine(direct.Writer(r.Partition), "second"))
	WantError(t, r.Partition.DeleteBefore(2), syscall.EBUSY)
	Must(t, r.Partition.TrimTo(t.Context(), 0))
	r.WantBounds(1, 3)
	var err error
	for i := 0; i < 100 && err == nil; i++ {
		err = appendLine(r.Partition.Writer, strings.Repeat("x", 200_000))
	}
	WantError(t, err, datadir.ErrOverQuota)
	WantEqual(t, "the start", r.Partition.Start(), 1)
}

// A busy topic always has a transaction open somewhere, so its tombstones would otherwise stay for ever.
func TestATombstoneWaitsOnlyForTransactionsThatMayBeOlder(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	begin(r, "open")
	for age, want := range map[int64]bool{1: false, 0: true, -1: true} {
		tombstone := &record.Record{Key: []byte("k"), Timestamp: Epoch.UnixMilli() - age, Partition: 1}
		hides, err := r.Store.Keys().HidesValue(t.Context(), tombstone, []*partition.Partition{r.Partition})
		Must(t, err)
		WantEqual(t, fmt.Sprint("a tombstone that is older by ", age, " ms stays"), hides, want)
	}
}

func TestDamageInTheLogIsReportedAndFencesOpenTransactions(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	client := newClient(r)
	Must(t, produce(r, client, txn.MayJoin, "open"))
	r.EditFile(filepath.Join(r.Dir, datadir.TransactionsFile), func(log []byte) []byte {
		log[20] ^= 0xff
		return log
	})
	r.TakeOver()
	r.Handover.Resumed()
	r.WantReport("is damaged")
	WantError(t, ErrorOf(r.Store.Transactions().End(client, commit)), txn.ErrFenced)
	r.Fill(1)
	wantText(r, Numbered(2, 3))
}
