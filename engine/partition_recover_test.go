package engine

import (
	"fmt"
	"os"
	"testing"
	"time"

	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestCleanRestartReadsNoLog(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "4096"})
	for round := int64(1); round <= 3; round++ {
		r.fill(100)
		r.stop()
		r.start()
		view, err := view.New(t.Context(), r.p, "text", record.Offsets(0, record.NoEnd))
		must(t, err)
		size, err := view.Size(t.Context())
		must(t, err)
		wantEqual(t, "the size", size, int64(len(numbered(0, 100*round))))
		wantEqual(t, "bytes of log read", r.disk.logs().bytesRead, 0)
	}
	wantEqual(t, "reports", r.takeReports(), "")
}

func TestCrashRecoveryReadsOnlyTheUnsyncedTail(t *testing.T) {
	const synced, unsynced = 80_000, 10 // the last segment passes summaryInterval
	r := newRig(t, config{"segment.bytes": "1600000"})
	_, _, err := r.p.AppendLines([]byte(numbered(0, synced)))
	must(t, err)
	r.clock.Advance(time.Second)
	must(t, r.p.Roll())
	_, _, err = r.p.AppendLines([]byte(numbered(synced, synced+30_000)))
	must(t, err)
	r.clock.Advance(time.Second)
	end := r.p.End()
	r.fill(unsynced)
	r.kill()
	r.start()
	// The tail is read once to be checked, and once to be measured.
	if read := r.disk.logs().bytesRead; read < unsynced*numberedBatchSize || read > 2*unsynced*numberedBatchSize {
		t.Errorf("recovery read %d bytes of log for a tail of %d", read, unsynced*numberedBatchSize)
	}
	r.wantText(end-5, record.NoEnd, numbered(end-5, end+unsynced))
}

func TestCrashRecoveryCutsATornTail(t *testing.T) {
	const at = 7 * numberedBatchSize
	tears := map[string]func([]byte) []byte{
		"zeros":                  func(b []byte) []byte { clear(b[at:]); return b },
		"a hole before the rest": func(b []byte) []byte { clear(b[at+70 : at+90]); return b },
	}
	for _, kept := range []int{1, 12, 20, 21, 61, numberedBatchSize - 1} {
		tears[fmt.Sprintf("%d bytes of a batch", kept)] = func(b []byte) []byte { return b[:at+kept] }
	}
	for name, tear := range tears {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, config{"index.interval.bytes": "0"})
			r.fill(5)
			must(t, r.p.Sync())
			r.fill(5)
			r.kill()
			log := r.segmentFile(0, datadir.LogSuffix)
			r.editFile(log, tear)
			torn := string(r.readFile(log)[at:])
			r.start()
			r.wantReport("cut a torn tail")
			wantEqual(t, "the end", r.p.End(), 7)
			wantEqual(t, "the log's size", len(r.readFile(log)), at)
			wantEqual(t, "the bytes kept", string(r.readFile(r.segmentFile(0, ".700"+datadir.TornSuffix))), torn)
			r.fill(2)
			r.stop()
			r.start()
			r.wantText(0, record.NoEnd, numbered(0, 9))
		})
	}
}

func TestCrashRecoveryEndsAtTheFirstLoss(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1024"})
	r.fill(25)
	r.kill()
	must(t, os.Truncate(r.segmentFile(10, datadir.LogSuffix), 4*numberedBatchSize))
	r.start()
	r.wantReport("from offset 14 on were lost")
	wantSlice(t, "segments", r.bases(), []int64{0, 10})
	r.fill(20)
	r.wantText(0, record.NoEnd, numbered(0, 34))
}

func TestTimeOfAppendHoldsAfterACrashAndAClockStep(t *testing.T) {
	r := newRig(t, nil)
	r.fill(1)
	_, err := r.p.Append(record.Record{Timestamp: testEpoch.Add(time.Hour).UnixMilli()})
	must(t, err)
	r.kill()
	must(t, os.Chtimes(r.segmentFile(0, datadir.LogSuffix), testEpoch, testEpoch))
	r.clock.Step(-50 * time.Second)
	r.start()
	r.fill(1)
	records, err := r.records(0, record.NoEnd)
	must(t, err)
	if later := records[2].Timestamp - records[0].Timestamp; later < 0 || later > 1000 {
		t.Errorf("the append after the crash is dated %d ms after the one before it", later)
	}
}

func TestRecoverySkipsWhatWasSyncedByHand(t *testing.T) {
	r := newRig(t, config{"flush.ms": "1h"})
	r.fill(3 * segment.summaryInterval / 100)
	must(t, r.p.Sync())
	r.clock.Advance(partition.saveDelayMs * time.Millisecond)
	r.kill()
	r.start()
	wantEqual(t, "bytes of log read", r.disk.logs().bytesRead, 0)
}
