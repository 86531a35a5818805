package engine

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// snapshotFS can refuse links, and runs meanwhile at the first file made in the copy.
type snapshotFS struct {
	countingFS
	dest      string
	noLinks   bool
	meanwhile func()
}

func (s *snapshotFS) Link(from, to string) error {
	if s.noLinks {
		return syscall.EXDEV
	}
	return s.countingFS.Link(from, to)
}

func (s *snapshotFS) OpenFile(path string, flag int) (vfs.File, error) {
	if do := s.meanwhile; do != nil && strings.HasPrefix(path, s.dest) {
		s.meanwhile = nil
		do()
	}
	return s.countingFS.OpenFile(path, flag)
}

func newSnapshotRig(t *testing.T, noLinks bool) (*rig, *snapshotFS) {
	r := newRig(t, config{"file.delete.delay.ms": "0"})
	disk := &snapshotFS{dest: filepath.Join(r.root, "copy"), noLinks: noLinks}
	r.stop()
	r.startWith(Options{FS: disk})
	for _, records := range []string{"a=1 b=1", "a=2 c=1", "b c=2"} {
		r.segment(records)
	}
	r.fill(1)
	r.clock.Advance(2 * time.Second) // the summaries are saved
	return r, disk
}

func (r *rig) restore(dir string) *rig {
	restored := &rig{t: r.t, root: r.root, dir: dir, clock: r.clock}
	restored.start()
	r.t.Cleanup(func() { _ = restored.store.Close() })
	wantEqual(r.t, "the copy's reports", restored.takeReports(), "")
	return restored
}

func TestSnapshotUnderTheCleaner(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"appends":    func(r *rig) { r.segment("d=1") },
		"retention":  func(r *rig) { must(r.t, r.p.DeleteBefore(r.p.End())) },
		"compaction": func(r *rig) { r.segment("a=3"); r.compactAll(9) },
	} {
		for _, noLinks := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, links %t", name, !noLinks), func(t *testing.T) {
				r, disk := newSnapshotRig(t, noLinks)
				must(t, r.p.DeleteBefore(1))
				must(t, r.p.SetCursor("job", 3))
				want := string(r.batches(1))
				sealed, err := os.Stat(r.segmentFile(2, datadir.LogSuffix))
				must(t, err)
				disk.meanwhile = func() { meanwhile(r); r.clock.Advance(time.Hour) }
				must(t, r.store.Snapshot(t.Context(), disk.dest))
				wantEqual(t, "it was disturbed", disk.meanwhile == nil, true)
				wantSlice(t, "segments still held", r.files(datadir.DeletedSuffix), nil)

				c := r.restore(disk.dest)
				copied, err := os.Stat(c.segmentFile(2, datadir.LogSuffix))
				must(t, err)
				wantEqual(t, "a sealed segment is linked", os.SameFile(sealed, copied), !noLinks)
				before := r.contents()
				c.fill(1)
				must(t, c.p.Roll())
				wantEqual(t, "the original is unchanged", maps.Equal(r.contents(), before), true)
				c.nowAndAfterRestarts(func() {
					c.wantBounds(1, 8)
					c.wantCursor("job", 3)
					wantEqual(t, "the batches", strings.TrimSuffix(string(c.batches(1)), string(c.batches(7))), want)
					wantEqual(t, "the settings", maps.Equal(c.topic.Config(), r.topic.Config()), true)
				})
			})
		}
	}
}

func TestSnapshotLeavesOutAPartitionDroppedMeanwhile(t *testing.T) {
	r, disk := newSnapshotRig(t, true)
	disk.meanwhile = func() { must(t, r.topic.DropPartition(0)) }
	must(t, r.store.Snapshot(t.Context(), disk.dest))
	_, err := os.Stat(filepath.Join(disk.dest, "events-0"))
	wantError(t, err, syscall.ENOENT)
}

func TestSnapshotHasTheCursorsOfTheMomentOfItsRecords(t *testing.T) {
	r, disk := newSnapshotRig(t, false)
	done := make(chan error)
	must(t, r.p.appender.whileIdle(func() error { // stands for a slow append
		go func() { done <- r.store.Snapshot(t.Context(), disk.dest) }()
		for r.p.upkeep.mu.TryLock() { // until the snapshot has begun, and waits for the append
			r.p.upkeep.mu.Unlock()
			time.Sleep(time.Millisecond)
		}
		return r.p.SetCursor("job", 3)
	}))
	must(t, <-done)
	r.restore(disk.dest).wantCursor("job", 3)
}

func TestSnapshotRefusesABadDestination(t *testing.T) {
	r := newRig(t, nil)
	link := filepath.Join(r.root, "link")
	must(t, os.Symlink(r.dir, link))
	wantError(t, r.store.Snapshot(t.Context(), r.root), syscall.ENOTEMPTY)
	wantError(t, r.store.Snapshot(t.Context(), r.dir+"/backup-1"), syscall.EINVAL)
	wantError(t, r.store.Snapshot(t.Context(), link+"/a/b"), syscall.EINVAL)
}

func TestSnapshotOfEachGoldenCase(t *testing.T) {
	eachGoldenCase(t, func(t *testing.T, b brokerRig) {
		b.reopen(Options{Adopt: true})
		dest := filepath.Join(b.root, "copy")
		must(t, b.store.Snapshot(t.Context(), dest))
		start, end := b.p.Start(), b.p.End()
		b.dir = dest
		b.takeReports()
		b.reopen(Options{})
		b.wantBounds(start, end)
		b.wantRecords(b.withLaterCommits(b.committed()), 1000)
		b.stop()
		wantEqual(t, "reports and damage", b.takeReports()+b.problems(), "")
	})
}
