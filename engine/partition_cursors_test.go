package engine

import (
	"os"
	"syscall"
	"testing"

	"topicfs/internal/data/datadir"
)

func (r *rig) wantCursor(name string, want int64) {
	r.t.Helper()
	c, err := r.p.Cursor(name)
	must(r.t, err)
	wantEqual(r.t, "cursor "+name, c.Offset, want)
}

func TestCursorAboveTheEndIsLoweredForGood(t *testing.T) {
	r := newRig(t, nil)
	r.fill(5)
	must(t, r.p.SetCursor("ahead", 5))
	must(t, r.p.SetCursor("behind", 1))
	r.stop()
	must(t, os.Truncate(r.segmentFile(0, datadir.LogSuffix), 3*numberedBatchSize))
	r.start()
	r.wantReport("cursor ahead was at 5, past the end, and is lowered to 3")
	r.fill(4)
	r.kill()
	r.start()
	r.wantCursor("ahead", 3)
	r.wantCursor("behind", 1)
}

func TestGarbledCursorsAreReportedAndKept(t *testing.T) {
	r := newRig(t, nil)
	r.fill(2)
	must(t, r.p.SetCursor("job", 2))
	r.stop()
	path := r.p.dir.PathOf(datadir.CursorsFile)
	r.editFile(path, func(data []byte) []byte { data[3] ^= 1; return data })
	garbled := string(r.readFile(path))
	r.start()
	r.wantReport("the cursors are lost")
	wantSlice(t, "cursors", r.p.Cursors(), nil)
	must(t, r.p.SetCursor("job", 1))
	wantEqual(t, "the kept file", string(r.readFile(path+datadir.DamagedSuffix)), garbled)
	r.stop()
	r.start()
	r.wantCursor("job", 1)
	wantEqual(t, "reports", r.takeReports(), "")
}

func TestRefusedCursorsChangeNothing(t *testing.T) {
	r := newRig(t, nil)
	r.fill(3)
	must(t, r.p.DeleteBefore(1))
	wantError(t, r.p.SetCursor("job", 0), syscall.ERANGE)
	wantError(t, r.p.SetCursor("job", 4), syscall.ERANGE)
	wantError(t, r.p.SetCursor("a/b", 1), syscall.EINVAL)
	wantError(t, r.p.RemoveCursor("job"), syscall.ENOENT)
	wantSlice(t, "cursors", r.p.Cursors(), nil)
}
