package engine

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/vfs"
)

// steppingFS calls step before each operation that may change a directory.
type steppingFS struct {
	countingFS
	step func()
}

func (s *steppingFS) OpenFile(path string, flag int) (vfs.File, error) {
	if flag&os.O_CREATE != 0 {
		s.step()
	}
	return s.countingFS.OpenFile(path, flag)
}

func (s *steppingFS) Rename(from, to string) error {
	s.step()
	return s.countingFS.Rename(from, to)
}

func (s *steppingFS) Remove(path string) error {
	if _, err := os.Stat(path); err == nil {
		s.step()
	}
	return s.countingFS.Remove(path)
}

func (r *rig) startWith(opts Options) {
	r.t.Helper()
	r.openStoreWith(opts)
	var err error
	r.topic, err = r.store.Topic("events")
	must(r.t, err)
	r.p, err = r.topic.Partition(r.t.Context(), 0)
	must(r.t, err)
}

// segment appends records, written as "key=value" or as "key" for a tombstone, and rolls.
func (r *rig) segment(records string) {
	for text := range strings.FieldsSeq(records) {
		key, value, found := strings.Cut(text, "=")
		rec := record.Record{Key: []byte(key)}
		if found {
			rec.Value = []byte(value)
		}
		_, err := r.p.Append(rec)
		must(r.t, err)
	}
	must(r.t, r.p.Roll())
}

func (r *rig) compactAll(merge int) {
	r.t.Helper()
	_, err := compactOnce(r.t.Context(), r.p, 1<<20, merge)
	must(r.t, err)
}

// table is what a consumer of the whole partition ends up with.
func (r *rig) table() string {
	records, err := r.records(r.p.Start(), record.NoEnd)
	must(r.t, err)
	table := map[string]string{}
	for i, rec := range records {
		wantEqual(r.t, "offsets rise", i == 0 || records[i-1].Offset < rec.Offset, true)
		if table[string(rec.Key)] = fmt.Sprintf("%s@%d", rec.Value, rec.Offset); rec.Value == nil {
			delete(table, string(rec.Key))
		}
	}
	return fmt.Sprint(table, r.p.Start(), r.p.End())
}

func TestSwapSurvivesAKillAtEachStep(t *testing.T) {
	for _, held := range sized([]bool{false, true}, []bool{true}) {
		t.Run(fmt.Sprint("held=", held), func(t *testing.T) {
			r := newRig(t, config{"delete.retention.ms": "1s"})
			for _, records := range []string{"a=1 b=1 c=1", "b=2 d=1", "a e=1", "d", "e=2 b"} {
				r.segment(records)
			}
			const want = "map[c:1@2 e:2@8] 0 10"
			r.stop()
			disk := &steppingFS{step: func() {}}
			r.startWith(Options{FS: disk})
			if held {
				reader, err := view.NewRecordReader(r.p, record.Offsets(0, record.NoEnd))
				must(t, err)
				defer reader.Close()
			}
			var copies []*rig
			disk.step = func() {
				c := &rig{t: t, dir: t.TempDir(), clock: clock.NewFake(r.clock.Now())}
				must(t, os.CopyFS(c.dir, os.DirFS(r.dir)))
				copies = append(copies, c)
			}
			r.compactAll(2)
			r.clock.Suspend(time.Second)
			r.compactAll(5) // drops the tombstones, and with them the last segments' ends
			disk.step()
			disk.step = func() {}
			r.wantText(0, record.NoEnd, "1\n2\n")
			wantEqual(t, "some copy is in mid-swap", slices.ContainsFunc(copies, func(c *rig) bool { return c.files(datadir.SwapSuffix) != nil }), true)

			for i, c := range copies {
				what := fmt.Sprintf("step %d, with %q", i, c.files(""))
				c.startWith(Options{ReadOnly: true})
				wantEqual(t, what+", read-only", c.table(), want)
				c.stop()
				c.start()
				wantEqual(t, what, c.table(), want)
				wantSlice(t, what+": leftovers", slices.Concat(c.files(datadir.SwapSuffix), c.files(datadir.CleanedSuffix), c.files(datadir.DeletedSuffix)), nil)
				c.compactAll(5)
				wantEqual(t, what+", compacted again", c.table(), want)
				c.stop()
				wantEqual(t, what+": damage", c.problems(), "")
			}
		})
	}
}

func TestScanStopsInsideABatch(t *testing.T) {
	r := newRig(t, nil)
	_, _, err := r.p.AppendLines([]byte(numbered(0, 5)))
	must(t, err)
	var seen []int64
	until, err := r.p.NewCompaction().Scan(t.Context(), 1, 3, func(rec *record.Record) bool {
		seen = append(seen, rec.Offset)
		return true
	})
	must(t, err)
	wantSlice(t, "offsets visited, and the one reached", append(seen, until), []int64{1, 2, 3})
}

func (r *rig) openView(readers int) (open []*view.Reader) {
	view, err := view.New(r.t.Context(), r.p, "text", record.Offsets(r.p.Start(), record.NoEnd))
	must(r.t, err)
	for range readers {
		reader, err := view.Open()
		must(r.t, err)
		r.t.Cleanup(reader.Close)
		open = append(open, reader)
	}
	return open
}

func TestSlowReaderOutlastsTheDelayBesideATail(t *testing.T) {
	r := newRig(t, config{"file.delete.delay.ms": "10s"})
	for _, records := range []string{"a=1", "a=2", "a=3", "a=4", "a=5"} {
		r.segment(records)
	}
	readers := r.openView(2)
	r.compactAll(1)
	got := make([]byte, 10)
	for position := range got {
		_, err := readers[0].ReadAt(t.Context(), got[position:position+1], int64(position))
		must(t, err)
		_, err = readers[1].ReadAt(t.Context(), make([]byte, 2), 8)
		must(t, err)
		r.clock.Advance(6 * time.Second)
	}
	wantEqual(t, "the file", string(got), "1\n2\n3\n4\n5\n")
	r.clock.Advance(10 * time.Second)
	_, err := readers[0].ReadAt(t.Context(), got, 0)
	wantError(t, err, syscall.ESTALE)
	wantSlice(t, "files after the delay", r.files(datadir.DeletedSuffix), nil)
}

func TestDeletedRecordsGoAfterTheDelayHoweverOftenRead(t *testing.T) {
	for _, start := range []int64{1, 2} { // inside the first segment, and past it
		r := newRig(t, config{"file.delete.delay.ms": "10s"})
		r.segment("a=1 a=2")
		r.segment("a=3")
		reader, got := r.openView(1)[0], make([]byte, 6)
		must(t, r.p.DeleteBefore(start))
		for range 2 {
			_, err := reader.ReadAt(t.Context(), got, 0)
			must(t, err)
			wantEqual(t, "the file", string(got), "1\n2\n3\n")
			r.clock.Advance(5 * time.Second)
		}
		_, err := reader.ReadAt(t.Context(), got, 0)
		wantError(t, err, syscall.ESTALE)
		_, err = reader.ReadAt(t.Context(), got[:2], 4)
		must(t, err)
	}
}

func TestCompactionOfARemovedPartitionLeavesItsSuccessorAlone(t *testing.T) {
	r := newRig(t, nil)
	r.segment("a=1 a=2")
	pass := r.p.NewCompaction()
	var before []string
	pass.Until, pass.Keep = 2, func(*record.Record) bool {
		if before == nil {
			must(t, r.topic.DropPartition(0))
			_, err := r.topic.CreatePartition(0)
			must(t, err)
			// The successor's own first compaction would have a file of this name.
			must(t, os.WriteFile(r.segmentFile(0, ".log.cleaned"), nil, 0o600))
			before = r.files("")
		}
		return false
	}
	wantError(t, pass.Rewrite(t.Context(), 0, 2), syscall.ESTALE)
	wantSlice(t, "the new partition's files", r.files(""), before)
}
