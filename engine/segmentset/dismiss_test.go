package segmentset_test

import (
	"log/slog"
	"os"
	"testing"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
	"topicfs/internal/sys/vfs"
)

// loadingPartition is as much of a partition as Dismiss needs.
type loadingPartition struct {
	segment.Owner
	settings     settings.Settings
	transactions bool
}

func (p *loadingPartition) Settings() *settings.Settings { return &p.settings }
func (p *loadingPartition) MayHaveTransactions() bool    { return p.transactions }
func (p *loadingPartition) SaveSoon(*segment.Segment)    {}

// leftByCrash returns an empty set that is taking over from an earlier process, and so many segments
// with no summary, which that process was about to delete.
func leftByCrash(t *testing.T, p *loadingPartition, count int64) (*segmentset.Set, []*segment.Segment) {
	resources := segment.NewResources(vfs.OS{}, clock.System{}, slog.New(slog.DiscardHandler))
	dir := segment.NewDir(resources, "t/0", t.TempDir(), p)
	left := handovertest.Open(handovertest.Contents{{Kind: handover.Eras, Name: "other/0"}: nil})
	set := segmentset.New(dir, segmentset.NewResources(left, clock.System{}, ""))
	t.Cleanup(set.FreeAllRetired)
	var segments []*segment.Segment
	for base := range count {
		path := dir.PathOf(datadir.SegmentName(base) + datadir.LogSuffix)
		if err := os.WriteFile(path, record.Empty(base, true), 0o600); err != nil {
			t.Fatal(err)
		}
		seg, err := segment.Load(dir, base)
		if err != nil {
			t.Fatal(err)
		}
		segments = append(segments, seg)
	}
	return set, segments
}

// The first Dismiss sets a timer that calls Reap, while the partition is still loading. Run this with -race.
func TestDismissIsSafeBesideReap(t *testing.T) {
	set, segments := leftByCrash(t, &loadingPartition{settings: settings.Resolve()}, 20)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				set.Reap()
			}
		}
	}()
	for _, seg := range segments {
		if err := set.Dismiss(seg, seg.Base+1, segmentset.Deleted); err != nil || !seg.IsRetired() || seg.IsFreed() {
			t.Errorf("segment %d was not kept for its readers: %v", seg.Base, err)
		}
	}
	close(stop)
	<-stopped
}

func TestDismissReadsALogOnlyToLookForTransactions(t *testing.T) {
	for _, transactions := range []bool{false, true} {
		set, segments := leftByCrash(t, &loadingPartition{settings: settings.Resolve(), transactions: transactions}, 1)
		if err := set.Dismiss(segments[0], 1, segmentset.Deleted); err != nil {
			t.Fatal(err)
		}
		if wasRead := segments[0].Known().End.Position > 0; wasRead != transactions {
			t.Errorf("with transactions=%v, the log was read: %v", transactions, wasRead)
		}
	}
}
