package keys_test

import (
	"io/fs"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
	"topicfs/internal/sys/vfs"
)

// openTable returns a table in the kv format, which stays open until the end of the test.
func openTable(r *Rig, partitions ...*partition.Partition) *keys.Table {
	r.T.Helper()
	table, reader, err := r.Topic.OpenTable(r.T.Context(), "kv", partitions)
	Must(r.T, err)
	r.T.Cleanup(reader.Close)
	return table
}

func TestATableHasEachLiveKeyInOrderOfPartitionAndOffset(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	partitions := addPartitions(r, "a=1@1 z=1@1 gone=1@1 moved=1@1 a=2@1", "b=1@1 gone@2 moved=2@2")
	r.Fill(1) // A record with no key is in no table.
	r.WantFile(openTable(r, partitions...), "z\t1\na\t2\nb\t1\nmoved\t2\n")
}

func TestAnOpenTableKeepsItsBytesThroughCompactionAndARestart(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	r.AppendSegment("a=1 b=1")
	table := openTable(r, r.Partition)
	WantEqual(t, "it is up to date at first", table.Shows([]*partition.Partition{r.Partition}), true)
	r.AppendSegment("a=2 b c=1")
	WantEqual(t, "it is up to date after appends", table.Shows([]*partition.Partition{r.Partition}), false)
	r.CompactAll(2)
	r.WantFile(table, "a\t1\nb\t1\n")

	r.TakeOver()
	restored, err := r.Topic.RestoreTable(table.Name())
	Must(t, err)
	r.WantFile(restored, "a\t1\nb\t1\n")
	r.WantFile(openTable(r, r.Partition), "a\t2\nc\t1\n")
}

// listingFS calls a function before it lists a directory.
type listingFS struct {
	vfs.OS
	beforeListing func(dir string)
}

func (f *listingFS) ReadDir(dir string) ([]fs.DirEntry, error) {
	f.beforeListing(dir)
	return f.OS.ReadDir(dir)
}

func TestATableFailsIfAPartitionIsRemovedWhileItIsMade(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	disk := &listingFS{beforeListing: func(string) {}}
	r.Stop()
	r.StartWith(engine.Options{FS: disk})
	partitions := addPartitions(r, "a=1", "b=1")
	// An index lists its directory at its first use. The first partition's index is up to date by then.
	disk.beforeListing = func(dir string) {
		if dir == partitions[1].Dir().Path {
			disk.beforeListing = func(string) {}
			Must(t, r.Topic.DropPartition(0))
		}
	}
	_, _, err := r.Topic.OpenTable(t.Context(), "kv", partitions)
	WantError(t, err, segmentset.ErrRemoved)
}
