package engine_test

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
	"topicfs/internal/sys/handover/handovertest"
	"topicfs/internal/sys/vfs/crashfs"
)

var forClients = engine.Options{ForClients: true}

func servedRig(t *testing.T) *Rig { return NewRigIn(t, t.TempDir(), forClients, nil) }

func appendValues(r *Rig, count int) {
	r.T.Helper()
	for range count {
		_, err := r.Partition.Append(record.Record{Value: []byte("x")})
		Must(r.T, err)
	}
}

func wantEpochEnd(r *Rig, asked, epoch int32, end int64) {
	r.T.Helper()
	gotEpoch, gotEnd := r.Partition.EndOfEpoch(asked)
	WantEqual(r.T, "the epoch", gotEpoch, epoch)
	WantEqual(r.T, "its end", gotEnd, end)
}

func storedEpochs(r *Rig) (epochs []int32) {
	for batch, err := range r.Partition.Batches(r.T.Context(), record.Offsets(0, record.NoEnd)) {
		Must(r.T, err)
		epochs = append(epochs, batch.LeaderEpoch)
	}
	return epochs
}

func batchOfEpoch(offset int64, epoch int32) []byte {
	batch := wiretest.Batch{Offset: offset, Records: []record.Record{{Timestamp: 1, Value: []byte("x")}}, Producer: -1}.Encode()
	record.Batch(batch).SetLeaderEpoch(epoch)
	return batch
}

func TestTopicKeepsItsIDUntilItHasNoPartition(t *testing.T) {
	r := servedRig(t)
	id := r.Topic.ID()
	r.AddPartition(r.Topic, 1)
	Must(t, r.Topic.RemovePartition(0))
	r.AddPartition(r.Topic, 0)
	r.Stop()
	r.StartWith(forClients)
	found, err := r.Store.TopicByID(id)
	Must(t, err)
	WantEqual(t, "the topic", found.Name(), "events")

	Must(t, r.Topic.RemovePartition(0))
	Must(t, r.Topic.RemovePartition(1))
	r.AddPartition(r.Topic, 0)
	_, err = r.Store.TopicByID(id)
	WantError(t, err, engine.ErrNoTopicID)
}

func TestCopiedTopicGetsAnIDOfItsOwn(t *testing.T) {
	r := servedRig(t)
	id := r.Topic.ID()
	r.Stop()
	Must(t, os.CopyFS(filepath.Join(r.Dir, "other-0"), os.DirFS(filepath.Join(r.Dir, "events-0"))))
	r.StartWith(forClients)
	other, err := r.Store.Topic("other")
	Must(t, err)
	WantEqual(t, "the original's id", r.Topic.ID(), id)
	WantEqual(t, "whether the copy shares it", other.ID() == id, false)
	saved, err := os.ReadFile(filepath.Join(r.Dir, "other-0", datadir.MetadataFile))
	Must(t, err)
	WantEqual(t, "the copy's file", string(saved), "version: 0\ntopic_id: "+other.ID().String())
}

func TestEpochRisesOnlyIfClientsMayHaveSeenLostRecords(t *testing.T) {
	for name, c := range map[string]struct {
		wasServed, isClosed, isSameMount bool
		want                             int32
	}{
		"a crash":                  {wasServed: true, want: 1},
		"a clean stop":             {wasServed: true, isClosed: true},
		"a crash of the worker":    {wasServed: true, isSameMount: true},
		"a crash with no listener": {},
	} {
		t.Run(name, func(t *testing.T) {
			disk := crashfs.New(time.Now)
			saved := handovertest.Open(nil)
			r := NewRigIn(t, "/", engine.Options{FS: disk, Handover: saved, ForClients: c.wasServed}, nil)
			appendValues(r, 3)
			Must(t, r.Partition.Sync())
			if c.isClosed {
				r.Stop()
			}
			next := engine.Options{FS: disk.Clone()}
			if c.isSameMount {
				next.Handover = handovertest.Open(saved.Contents())
			}
			r.StartWith(next)
			appendValues(r, 1)
			WantEqual(t, "the epoch", r.Partition.LeaderEpoch(), c.want)
			WantEqual(t, "the new batch's epoch", storedEpochs(r)[3], c.want)
			wantEpochEnd(r, 0, 0, int64(4-c.want))
			wantEpochEnd(r, c.want+1, -1, -1)
		})
	}
}

func TestRestoreRisesAboveTheEpochsThatFollowedTheSnapshot(t *testing.T) {
	r := servedRig(t)
	id := r.Topic.ID()
	appendValues(r, 2)
	snapshot := filepath.Join(r.Root, "snapshot")
	Must(t, r.Store.Snapshot(t.Context(), snapshot))
	r.Stop()

	r.Dir = snapshot
	for range 2 {
		r.StartWith(forClients)
		WantEqual(t, "the id", r.Topic.ID(), id)
		WantEqual(t, "the epoch", r.Partition.LeaderEpoch(), 1000)
		wantEpochEnd(r, 7, 0, 2)
		r.Stop()
	}
}

// withoutRoomFor returns options for a disk on which nothing can be written to the files that isRefused picks.
func withoutRoomFor(disk *crashfs.Disk, isRefused func(name string) bool) engine.Options {
	disk.Before = func(call crashfs.Call) error {
		if call.Op == crashfs.Write && isRefused(filepath.Base(call.Path)) {
			return syscall.ENOSPC
		}
		return nil
	}
	return engine.Options{FS: disk, ForClients: true}
}

func TestRiseOfARestoreOutlastsADiskThatIsTooFullToSaveIt(t *testing.T) {
	disk := crashfs.New(time.Now)
	r := NewRigIn(t, "/", engine.Options{FS: disk, ForClients: true}, nil)
	appendValues(r, 2)
	Must(t, r.Store.Snapshot(t.Context(), "/snapshot"))
	r.Stop()

	r.Dir = "/snapshot"
	seen := int32(1000)
	for _, isFull := range []bool{true, true, false} {
		r.StartWith(withoutRoomFor(disk, func(name string) bool { return isFull && name == datadir.ReserveFile }))
		WantEqual(t, "whether the epoch is saved", r.Partition.HasSavedEpoch(), !isFull)
		if epoch := r.Partition.LeaderEpoch(); epoch < seen {
			t.Fatalf("the epoch is %d, after %d", epoch, seen)
		}
		seen = r.Partition.LeaderEpoch()
		wantEpochEnd(r, 7, 0, 2)
		r.Stop()
	}
}

func TestClientsAreServedFromAFullDiskWhoseReserveIsGone(t *testing.T) {
	disk := crashfs.New(time.Now)
	r := NewRigIn(t, "/", engine.Options{FS: disk, ForClients: true}, nil)
	appendValues(r, 2)
	Must(t, r.Partition.Sync())
	killed := disk.Clone()
	r.Stop()
	for wantEpoch, disk := range []*crashfs.Disk{disk, killed} {
		Must(t, disk.Remove(filepath.Join(r.Dir, datadir.ReserveFile)))
		overwritten := []string{datadir.StateFile, datadir.ServedFile, datadir.ClockFile}
		r.StartWith(withoutRoomFor(disk, func(name string) bool { return !slices.Contains(overwritten, name) }))
		WantEqual(t, "the epoch", r.Partition.LeaderEpoch(), int32(wantEpoch))
		Must(t, r.Partition.DeleteBefore(2))
		r.Stop()
	}
}

func TestAppendsToAReplicasSnapshotKeepTheClustersEpoch(t *testing.T) {
	r := NewRigIn(t, t.TempDir(), engine.Options{Replica: true}, nil)
	_, _, err := r.Partition.AppendReplica(batchOfEpoch(0, 7))
	Must(t, err)
	snapshot := filepath.Join(r.Root, "snapshot")
	Must(t, r.Store.Snapshot(t.Context(), snapshot))
	r.Stop()
	r.Dir = snapshot
	r.Start()
	appendValues(r, 1)
	WantSlice(t, "the epochs", storedEpochs(r), []int32{7, 7})
}

func TestPartitionThatIsMadeAgainHasALaterEpoch(t *testing.T) {
	r := servedRig(t)
	r.AddPartition(r.Topic, 1)
	appendValues(r, 5)
	Must(t, r.Topic.DropPartition(0))
	r.Stop()
	r.OpenStore(forClients)
	topic, err := r.Store.Topic("events")
	Must(t, err)
	r.Partition = r.AddPartition(topic, 0)
	appendValues(r, 9)
	WantEqual(t, "the epoch", r.Partition.LeaderEpoch(), 1)
	wantEpochEnd(r, 0, 0, 0)
}

func TestEpochsOfACopyNeverGoBack(t *testing.T) {
	r := NewRig(t, nil)
	for offset, epoch := range []int32{0, 2, 1, 5} {
		_, _, err := r.Partition.AppendCopy(batchOfEpoch(int64(offset), epoch))
		Must(t, err)
	}
	r.Stop()
	r.Start()
	appendValues(r, 1)
	WantSlice(t, "the epochs", storedEpochs(r), []int32{0, 2, 2, 5, 5})
	wantEpochEnd(r, 1, 0, 1)
	wantEpochEnd(r, 4, 2, 3)
	wantEpochEnd(r, 5, 5, 5)
}

func TestEpochsThatNoFileListsAreFoundInTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		spoil        func(dir string) error
		before, want int32
	}{
		"by a fetch":                {func(string) error { return nil }, 0, 3},
		"if the state file is lost": {func(dir string) error { return os.Remove(filepath.Join(dir, datadir.StateFile)) }, 3, 3},
		"if the epochs' file is garbled": {func(dir string) error {
			return os.WriteFile(filepath.Join(dir, datadir.EpochCheckpoint), []byte("x"), 0o600)
		}, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewRig(t, nil)
			_, _, err := r.Partition.AppendCopy(batchOfEpoch(0, 3))
			Must(t, err)
			r.Stop()
			dir := filepath.Join(r.Dir, "events-0")
			Must(t, os.Remove(filepath.Join(dir, datadir.EpochCheckpoint)))
			Must(t, c.spoil(dir))
			r.StartWith(forClients)
			WantEqual(t, "the epoch at first", r.Partition.LeaderEpoch(), c.before)
			fetched, err := r.Partition.Fetch(t.Context(), segment.Want{AtLeastOne: true})
			Must(t, err)
			fetched.Release()
			WantEqual(t, "the epoch after a fetch", r.Partition.LeaderEpoch(), c.want)
		})
	}
}
