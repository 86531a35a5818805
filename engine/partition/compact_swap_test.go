package partition_test

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/vfs"
)

// steppingFS calls step before each operation that may change a directory.
type steppingFS struct {
	CountingFS
	step func()
}

func (s *steppingFS) OpenFile(path string, flag int) (vfs.File, error) {
	if flag&os.O_CREATE != 0 {
		s.step()
	}
	return s.CountingFS.OpenFile(path, flag)
}

func (s *steppingFS) Rename(from, to string) error {
	s.step()
	return s.CountingFS.Rename(from, to)
}

func (s *steppingFS) Remove(path string) error {
	if _, err := os.Stat(path); err == nil {
		s.step()
	}
	return s.CountingFS.Remove(path)
}

func TestSwapSurvivesAKillAtEachStep(t *testing.T) {
	t.Parallel()
	for _, held := range Sized([]bool{false, true}, []bool{true}) {
		t.Run(fmt.Sprint("held=", held), func(t *testing.T) {
			r := NewRig(t, Config{"delete.retention.ms": "1s"})
			for _, records := range []string{"a=1 b=1 c=1", "b=2 d=1", "a e=1", "d", "e=2 b"} {
				r.AppendSegment(records)
			}
			const want = "map[c:1@2 e:2@8] 0 10"
			r.Stop()
			disk := &steppingFS{step: func() {}}
			r.StartWith(engine.Options{FS: disk})
			if held {
				reader, err := view.NewRecordReader(r.Partition, record.Offsets(0, record.NoEnd))
				Must(t, err)
				defer reader.Close()
			}
			var copies []*Rig
			disk.step = func() {
				c := &Rig{T: t, Dir: t.TempDir(), Clock: clock.NewFake(r.Clock.Now())}
				Must(t, os.CopyFS(c.Dir, os.DirFS(r.Dir)))
				copies = append(copies, c)
			}
			r.CompactAll(2)
			r.Clock.Suspend(time.Second)
			r.CompactAll(5) // drops the tombstones, and with them the last segments' ends
			disk.step()
			disk.step = func() {}
			r.WantText(0, record.NoEnd, "1\n2\n")
			WantEqual(t, "some copy is in mid-swap", slices.ContainsFunc(copies, func(c *Rig) bool { return c.Files(datadir.SwapSuffix) != nil }), true)

			for i, c := range copies {
				what := fmt.Sprintf("step %d, with %q", i, c.Files(""))
				c.StartWith(engine.Options{ReadOnly: true})
				WantEqual(t, what+", read-only", table(c), want)
				c.Stop()
				c.Start()
				WantEqual(t, what, table(c), want)
				WantSlice(t, what+": leftovers", slices.Concat(c.Files(datadir.SwapSuffix), c.Files(datadir.CleanedSuffix), c.Files(datadir.DeletedSuffix)), nil)
				c.CompactAll(5)
				WantEqual(t, what+", compacted again", table(c), want)
				c.Stop()
				WantEqual(t, what+": damage", c.Problems(), "")
			}
		})
	}
}

func TestCompactionOfARemovedPartitionLeavesItsSuccessorAlone(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.AppendSegment("a=1 a=2")
	pass := r.Partition.NewCompaction()
	var before []string
	pass.Until = 2
	pass.Keep = func(*record.Record) bool {
		if before == nil {
			Must(t, r.Topic.DropPartition(0))
			_, err := r.Topic.CreatePartition(0)
			Must(t, err)
			// The successor's own first compaction would have a file of this name.
			Must(t, os.WriteFile(r.SegmentFile(0, ".log.cleaned"), nil, 0o600))
			before = r.Files("")
		}
		return false
	}
	WantError(t, pass.Rewrite(t.Context(), 0, 2), syscall.ESTALE)
	WantSlice(t, "the new partition's files", r.Files(""), before)
}
