package keys_test

import (
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/keys"
	"topicfs/engine/partition"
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
