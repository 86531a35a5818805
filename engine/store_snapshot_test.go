package engine_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// snapshotFS can refuse links, and runs meanwhile at the first file made in the copy.
type snapshotFS struct {
	CountingFS
	dest      string
	noLinks   bool
	meanwhile func()
}

func (s *snapshotFS) Link(from, to string) error {
	if s.noLinks {
		return syscall.EXDEV
	}
	return s.CountingFS.Link(from, to)
}

func (s *snapshotFS) OpenFile(path string, flag int) (vfs.File, error) {
	if do := s.meanwhile; do != nil && strings.HasPrefix(path, s.dest) {
		s.meanwhile = nil
		do()
	}
	return s.CountingFS.OpenFile(path, flag)
}

func newSnapshotRig(t *testing.T, noLinks bool) (*Rig, *snapshotFS) {
	r := NewRig(t, Config{"file.delete.delay.ms": "0"})
	disk := &snapshotFS{dest: filepath.Join(r.Root, "copy"), noLinks: noLinks}
	r.Stop()
	r.StartWith(engine.Options{FS: disk})
	for _, records := range []string{"a=1 b=1", "a=2 c=1", "b c=2"} {
		r.AppendSegment(records)
	}
	r.Fill(1)
	r.Clock.Advance(2 * time.Second) // the summaries are saved
	return r, disk
}

func restore(r *Rig, dir string) *Rig {
	restored := &Rig{T: r.T, Root: r.Root, Dir: dir, Clock: r.Clock}
	restored.Start()
	WantEqual(r.T, "the copy's reports", restored.TakeReports(), "")
	return restored
}

func TestSnapshotUnderTheCleaner(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*Rig){
		"appends":   func(r *Rig) { r.AppendSegment("d=1") },
		"retention": func(r *Rig) { Must(r.T, r.Partition.DeleteBefore(r.Partition.End())) },
		"compaction": func(r *Rig) {
			r.AppendSegment("a=3")
			r.CompactAll(9)
		},
	} {
		for _, noLinks := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, links %t", name, !noLinks), func(t *testing.T) {
				r, disk := newSnapshotRig(t, noLinks)
				Must(t, r.Partition.DeleteBefore(1))
				Must(t, r.Partition.SetCursor("job", 3))
				want := string(r.Batches(1))
				sealed, err := os.Stat(r.SegmentFile(2, datadir.LogSuffix))
				Must(t, err)
				disk.meanwhile = func() {
					meanwhile(r)
					r.Clock.Advance(time.Hour)
				}
				Must(t, r.Store.Snapshot(t.Context(), disk.dest))
				WantEqual(t, "it was disturbed", disk.meanwhile == nil, true)
				WantSlice(t, "segments still held", r.Files(datadir.DeletedSuffix), nil)

				c := restore(r, disk.dest)
				copied, err := os.Stat(c.SegmentFile(2, datadir.LogSuffix))
				Must(t, err)
				WantEqual(t, "a sealed segment is linked", os.SameFile(sealed, copied), !noLinks)
				before := r.Contents()
				c.Fill(1)
				Must(t, c.Partition.Roll())
				WantEqual(t, "the original is unchanged", maps.Equal(r.Contents(), before), true)
				c.NowAndAfterRestarts(func() {
					c.WantBounds(1, 8)
					c.WantCursor("job", 3)
					WantEqual(t, "the batches", strings.TrimSuffix(string(c.Batches(1)), string(c.Batches(7))), want)
					WantEqual(t, "the settings", maps.Equal(c.Topic.Config(), r.Topic.Config()), true)
				})
			})
		}
	}
}

func TestSnapshotLeavesOutAPartitionDroppedMeanwhile(t *testing.T) {
	t.Parallel()
	r, disk := newSnapshotRig(t, true)
	disk.meanwhile = func() { Must(t, r.Topic.DropPartition(0)) }
	Must(t, r.Store.Snapshot(t.Context(), disk.dest))
	_, err := os.Stat(filepath.Join(disk.dest, "events-0"))
	WantError(t, err, syscall.ENOENT)
}

// duringAppend is run inside an append, while no other append and no snapshot can go on.
type duringAppend func()

func (f duringAppend) Begin(int64) { f() }
func (f duringAppend) End(int64)   {}

// isSnapshotWaiting reports whether some goroutine waits for a lock while it copies a partition.
func isSnapshotWaiting() bool {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for stack := range strings.SplitSeq(string(stacks), "\n\n") {
		if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, "(*Partition).Snapshot(") {
			return true
		}
	}
	return false
}

// This test is not parallel, since it could take another test's snapshot for its own.
func TestSnapshotHasTheCursorsOfTheMomentOfItsRecords(t *testing.T) {
	r, disk := newSnapshotRig(t, false)
	done := make(chan error)
	slowWriter := r.Partition.WithObserver(duringAppend(func() {
		go func() { done <- r.Store.Snapshot(t.Context(), disk.dest) }()
		for began := time.Now(); !isSnapshotWaiting(); runtime.Gosched() {
			if time.Since(began) > time.Minute {
				t.Fatal("the snapshot does not wait for the append")
			}
		}
		Must(t, r.Partition.SetCursor("job", 3))
	}))
	_, err := slowWriter.Append(record.Record{})
	Must(t, err)
	Must(t, <-done)
	restore(r, disk.dest).WantCursor("job", 3)
}

func TestSnapshotRefusesABadDestination(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	link := filepath.Join(r.Root, "link")
	Must(t, os.Symlink(r.Dir, link))
	WantError(t, r.Store.Snapshot(t.Context(), r.Root), syscall.ENOTEMPTY)
	WantError(t, r.Store.Snapshot(t.Context(), r.Dir+"/backup-1"), syscall.EINVAL)
	WantError(t, r.Store.Snapshot(t.Context(), link+"/a/b"), syscall.EINVAL)
}

func TestSnapshotOfEachGoldenCase(t *testing.T) {
	t.Parallel()
	EachGoldenCase(t, func(t *testing.T, b BrokerRig) {
		b.Reopen(engine.Options{Adopt: true})
		dest := filepath.Join(b.Root, "copy")
		Must(t, b.Store.Snapshot(t.Context(), dest))
		start, end := b.Partition.Start(), b.Partition.End()
		b.Dir = dest
		b.TakeReports()
		b.Reopen(engine.Options{})
		b.WantBounds(start, end)
		b.WantRecords(b.WithLaterCommits(b.Committed()), 1000)
		b.Stop()
		WantEqual(t, "reports and damage", b.TakeReports()+b.Problems(), "")
	})
}
