package engine

import (
	"testing"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

func TestARemovedPartitionsKeysNoLongerCount(t *testing.T) {
	r := newRig(t, nil)
	r.segment("a=1 b=1 c=1")
	must(t, r.store.keys.Latest(t.Context(), []*partition.Partition{r.p}, []byte("a"), func(*partition.Partition, *record.Record) error { return nil }))
	wantEqual(t, "keys in memory", r.store.keys.recentKeys.Load(), 3)
	must(t, r.topic.DropPartition(0))
	wantEqual(t, "keys in memory", r.store.keys.recentKeys.Load(), 0)
}
