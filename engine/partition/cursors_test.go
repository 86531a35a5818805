package partition_test

import (
	"os"
	"syscall"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
)

func TestCursorAboveTheEndIsLoweredForGood(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(5)
	Must(t, r.Partition.SetCursor("ahead", 5))
	Must(t, r.Partition.SetCursor("behind", 1))
	r.Stop()
	Must(t, os.Truncate(r.SegmentFile(0, datadir.LogSuffix), 3*NumberedBatchSize))
	r.Start()
	r.WantReport("cursor ahead was at 5, past the end, and is lowered to 3")
	r.Fill(4)
	r.Kill()
	r.Start()
	r.WantCursor("ahead", 3)
	r.WantCursor("behind", 1)
}

func TestGarbledCursorsAreReportedAndKept(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(2)
	Must(t, r.Partition.SetCursor("job", 2))
	r.Stop()
	path := r.Partition.Dir().PathOf(datadir.CursorsFile)
	r.EditFile(path, func(data []byte) []byte {
		data[3] ^= 1
		return data
	})
	garbled := string(r.ReadFile(path))
	r.Start()
	r.WantReport("the cursors are lost")
	WantSlice(t, "cursors", r.Partition.Cursors(), nil)
	Must(t, r.Partition.SetCursor("job", 1))
	WantEqual(t, "the kept file", string(r.ReadFile(path+datadir.DamagedSuffix)), garbled)
	r.Stop()
	r.Start()
	r.WantCursor("job", 1)
	WantEqual(t, "reports", r.TakeReports(), "")
}

func TestRefusedCursorsChangeNothing(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(3)
	Must(t, r.Partition.DeleteBefore(1))
	WantError(t, r.Partition.SetCursor("job", 0), syscall.ERANGE)
	WantError(t, r.Partition.SetCursor("job", 4), syscall.ERANGE)
	WantError(t, r.Partition.SetCursor("a/b", 1), syscall.EINVAL)
	WantError(t, r.Partition.RemoveCursor("job"), syscall.ENOENT)
	WantSlice(t, "cursors", r.Partition.Cursors(), nil)
}

func TestCommitOutsideTheLogLeavesTheCursorInside(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(3)
	Must(t, r.Partition.DeleteBefore(1))
	commit := func(offset, want int64) {
		t.Helper()
		Must(t, r.Partition.Commit("g", partition.Cursor{Offset: offset}))
		r.Kill()
		r.Start()
		r.WantCursor("g", want)
		WantEqual(t, "what clients are told", r.Partition.AllCursors()["g"].Committed(), offset)
	}
	commit(-2, 1)
	commit(5, 3)
	r.Fill(4)
	r.WantCursor("g", 3)
	commit(5, 5)
	commit(9, 7)
	Must(t, r.Partition.SetCursor("g", 7))
	WantEqual(t, "what clients are told", r.Partition.AllCursors()["g"].Committed(), 7)
	WantEqual(t, "reports", r.TakeReports(), "")
}
