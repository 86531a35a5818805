package partition_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestCleanRestartReadsNoLog(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "4096"})
	for round := int64(1); round <= 3; round++ {
		r.Fill(100)
		r.Stop()
		r.Start()
		v, err := view.New(t.Context(), r.Partition, "text", record.Offsets(0, record.NoEnd))
		Must(t, err)
		size, err := v.Size(t.Context())
		Must(t, err)
		WantEqual(t, "the size", size, int64(len(Numbered(0, 100*round))))
		WantEqual(t, "bytes of log read", r.Disk.Logs().BytesRead, 0)
	}
	WantEqual(t, "reports", r.TakeReports(), "")
}

func TestCrashRecoveryReadsOnlyTheUnsyncedTail(t *testing.T) {
	t.Parallel()
	const synced, unsynced = 80_000, 10 // The last segment passes 1 MiB, at which a summary is due.
	r := NewRig(t, Config{"segment.bytes": "1600000"})
	_, _, err := r.Partition.AppendLines([]byte(Numbered(0, synced)))
	Must(t, err)
	r.Clock.Advance(time.Second)
	Must(t, r.Partition.Roll())
	_, _, err = r.Partition.AppendLines([]byte(Numbered(synced, synced+30_000)))
	Must(t, err)
	r.Clock.Advance(time.Second)
	end := r.Partition.End()
	r.Fill(unsynced)
	r.Kill()
	r.Start()
	// The tail is read once to be checked, and once to be measured.
	if read := r.Disk.Logs().BytesRead; read < unsynced*NumberedBatchSize || read > 2*unsynced*NumberedBatchSize {
		t.Errorf("recovery read %d bytes of log for a tail of %d", read, unsynced*NumberedBatchSize)
	}
	r.WantText(end-5, record.NoEnd, Numbered(end-5, end+unsynced))
}

func TestCrashRecoveryCutsATornTail(t *testing.T) {
	t.Parallel()
	const at = 7 * NumberedBatchSize
	tears := map[string]func([]byte) []byte{
		"zeros": func(b []byte) []byte {
			clear(b[at:])
			return b
		},
		"a hole before the rest": func(b []byte) []byte {
			clear(b[at+70 : at+90])
			return b
		},
	}
	for _, kept := range []int{1, 12, 20, 21, 61, NumberedBatchSize - 1} {
		tears[fmt.Sprintf("%d bytes of a batch", kept)] = func(b []byte) []byte { return b[:at+kept] }
	}
	for name, tear := range tears {
		t.Run(name, func(t *testing.T) {
			r := NewRig(t, Config{"index.interval.bytes": "0"})
			r.Fill(5)
			Must(t, r.Partition.Sync())
			r.Fill(5)
			r.Kill()
			log := r.SegmentFile(0, datadir.LogSuffix)
			r.EditFile(log, tear)
			torn := string(r.ReadFile(log)[at:])
			r.Start()
			r.WantReport("cut a torn tail")
			WantEqual(t, "the end", r.Partition.End(), 7)
			WantEqual(t, "the log's size", len(r.ReadFile(log)), at)
			WantEqual(t, "the bytes kept", string(r.ReadFile(r.SegmentFile(0, ".700"+datadir.TornSuffix))), torn)
			r.Fill(2)
			r.Stop()
			r.Start()
			r.WantText(0, record.NoEnd, Numbered(0, 9))
		})
	}
}

func TestCrashRecoveryEndsAtTheFirstLoss(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1024"})
	r.Fill(25)
	r.Kill()
	Must(t, os.Truncate(r.SegmentFile(10, datadir.LogSuffix), 4*NumberedBatchSize))
	r.Start()
	r.WantReport("from offset 14 on were lost")
	WantSlice(t, "segments", r.Bases(), []int64{0, 10})
	r.Fill(20)
	r.WantText(0, record.NoEnd, Numbered(0, 34))
}

func TestTimeOfAppendHoldsAfterACrashAndAClockStep(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(1)
	_, err := r.Partition.Append(record.Record{Timestamp: Epoch.Add(time.Hour).UnixMilli()})
	Must(t, err)
	r.Kill()
	Must(t, os.Chtimes(r.SegmentFile(0, datadir.LogSuffix), Epoch, Epoch))
	r.Clock.Step(-50 * time.Second)
	r.Start()
	r.Fill(1)
	records, err := r.Records(0, record.NoEnd)
	Must(t, err)
	if later := records[2].Timestamp - records[0].Timestamp; later < 0 || later > 1000 {
		t.Errorf("the append after the crash is dated %d ms after the one before it", later)
	}
}

func TestRecoverySkipsWhatWasSyncedByHand(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"flush.ms": "1h"})
	r.Fill(3 << 20 / NumberedBatchSize) // A summary is due after each MiB.
	Must(t, r.Partition.Sync())
	r.Clock.Advance(time.Second) // A summary that is due is saved within a second.
	r.Kill()
	r.Start()
	WantEqual(t, "bytes of log read", r.Disk.Logs().BytesRead, 0)
}
