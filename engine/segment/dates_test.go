package segment_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// fillSeconds appends a batch of a hundred lines for each of so many seconds.
func fillSeconds(r *Rig, count int) {
	r.T.Helper()
	for range count {
		_, _, err := r.Partition.AppendLines([]byte(Numbered(r.Partition.End(), r.Partition.End()+100)))
		Must(r.T, err)
		r.Clock.Suspend(time.Second)
	}
}

func secondsOf(from, to int64) record.Period {
	return record.Period{Since: Epoch.UnixMilli() + 1000*from, Until: Epoch.UnixMilli() + 1000*to}
}

// dated reads a period as a name would.
func dated(r *Rig, format string, period record.Period) (string, error) {
	ctx := r.T.Context()
	from, err := r.Partition.OffsetAt(ctx, period.Since)
	Must(r.T, err)
	to, err := r.Partition.OffsetAt(ctx, period.Until)
	Must(r.T, err)
	to, err = r.Partition.OffsetAfterEarlier(ctx, period.Until, to)
	Must(r.T, err)
	return r.Viewed(format, record.Range{From: from, To: to, Period: period})
}

func TestANarrowPeriodReadsLittleOfALogWithStrays(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "4MiB"})
	stray := func(second int64) {
		_, err := r.Partition.Append(record.Record{Timestamp: secondsOf(second, 0).Since, Value: []byte("stray")})
		Must(t, err)
	}
	stray(3500)
	fillSeconds(r, 3000)
	stray(1500)
	r.Stop()
	r.Start()

	for _, format := range []string{"text", "jsonl", "batches"} {
		before := r.Disk.Logs().BytesRead
		got, err := dated(r, format, secondsOf(1500, 1502))
		Must(t, err)
		WantEqual(t, "records in "+format, strings.Count(got, "record ")+strings.Count(got, "stray"), 201)
		if read, size := r.Disk.Logs().BytesRead-before, r.Partition.Meters().DiskBytes; int64(read) > size/10 {
			t.Errorf("%s read %d of the log's %d bytes", format, read, size)
		}
	}
}

func TestALogInOrderHasNoDateIndex(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"segment.bytes": "1MiB"})
	fillSeconds(r, 1000)
	r.Stop()
	WantSlice(t, "date indexes", r.Files(datadir.DatesSuffix), nil)
	r.Start()
	got, err := dated(r, "text", secondsOf(500, 501))
	Must(t, err)
	WantEqual(t, "the second's lines", got, Numbered(50000, 50100))
	if read := r.Disk.Logs().BytesRead; read > 200<<10 {
		t.Errorf("it read %d bytes of log", read)
	}
}

func TestAPeriodRunsIntoDamageThatMayHideItsRecords(t *testing.T) {
	t.Parallel()
	for _, reindexed := range []bool{false, true} {
		t.Run(fmt.Sprint("reindexed=", reindexed), func(t *testing.T) {
			r := NewRig(t, nil)
			fillSeconds(r, 100)
			r.Stop()
			r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func(log []byte) []byte {
				return []byte(strings.Replace(string(log), Numbered(5000, 5001)[:32], strings.Repeat("x", 32), 1))
			})
			if reindexed {
				Must(t, os.Remove(r.SegmentFile(0, datadir.SummarySuffix)))
			}
			r.Start()
			_, err := dated(r, "text", secondsOf(49, 51))
			WantError(t, err, syscall.EIO)
			for _, second := range []int64{10, 90} {
				got, err := dated(r, "text", secondsOf(second, second+1))
				Must(t, err)
				WantEqual(t, "a second far from the damage", got, Numbered(100*second, 100*second+100))
			}
		})
	}
}
