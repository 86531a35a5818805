package engine

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// fillSeconds appends a batch of a hundred lines for each of so many seconds.
func (r *rig) fillSeconds(count int) {
	r.t.Helper()
	for range count {
		_, _, err := r.p.AppendLines([]byte(numbered(r.p.End(), r.p.End()+100)))
		must(r.t, err)
		r.clock.Suspend(time.Second)
	}
}

func secondsOf(from, to int64) record.Period {
	return record.Period{Since: testEpoch.UnixMilli() + 1000*from, Until: testEpoch.UnixMilli() + 1000*to}
}

// dated reads a period as a name would.
func (r *rig) dated(format string, period record.Period) (string, error) {
	ctx := r.t.Context()
	from, err := r.p.OffsetAt(ctx, period.Since)
	must(r.t, err)
	to, err := r.p.OffsetAt(ctx, period.Until)
	must(r.t, err)
	to, err = r.p.OffsetAfterEarlier(ctx, period.Until, to)
	must(r.t, err)
	return r.viewed(format, record.Range{From: from, To: to, Period: period})
}

func TestANarrowPeriodReadsLittleOfALogWithStrays(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "4MiB"})
	stray := func(second int64) {
		_, err := r.p.Append(record.Record{Timestamp: secondsOf(second, 0).Since, Value: []byte("stray")})
		must(t, err)
	}
	stray(3500)
	r.fillSeconds(3000)
	stray(1500)
	r.stop()
	r.start()

	for _, format := range []string{"text", "jsonl", "batches"} {
		before := r.disk.logs().bytesRead
		got, err := r.dated(format, secondsOf(1500, 1502))
		must(t, err)
		wantEqual(t, "records in "+format, strings.Count(got, "record ")+strings.Count(got, "stray"), 201)
		if read, size := r.disk.logs().bytesRead-before, r.p.Meters().DiskBytes; int64(read) > size/10 {
			t.Errorf("%s read %d of the log's %d bytes", format, read, size)
		}
	}
}

func TestALogInOrderHasNoDateIndex(t *testing.T) {
	r := newRig(t, config{"segment.bytes": "1MiB"})
	r.fillSeconds(1000)
	r.stop()
	wantSlice(t, "date indexes", r.files(datadir.DatesSuffix), nil)
	r.start()
	got, err := r.dated("text", secondsOf(500, 501))
	must(t, err)
	wantEqual(t, "the second's lines", got, numbered(50000, 50100))
	if read := r.disk.logs().bytesRead; read > 200<<10 {
		t.Errorf("it read %d bytes of log", read)
	}
}

func TestAPeriodRunsIntoDamageThatMayHideItsRecords(t *testing.T) {
	for _, reindexed := range []bool{false, true} {
		t.Run(fmt.Sprint("reindexed=", reindexed), func(t *testing.T) {
			r := newRig(t, nil)
			r.fillSeconds(100)
			r.stop()
			r.editFile(r.segmentFile(0, datadir.LogSuffix), func(log []byte) []byte {
				return []byte(strings.Replace(string(log), numbered(5000, 5001)[:32], strings.Repeat("x", 32), 1))
			})
			if reindexed {
				must(t, os.Remove(r.segmentFile(0, datadir.SummarySuffix)))
			}
			r.start()
			_, err := r.dated("text", secondsOf(49, 51))
			wantError(t, err, syscall.EIO)
			for _, second := range []int64{10, 90} {
				got, err := r.dated("text", secondsOf(second, second+1))
				must(t, err)
				wantEqual(t, "a second far from the damage", got, numbered(100*second, 100*second+100))
			}
		})
	}
}
