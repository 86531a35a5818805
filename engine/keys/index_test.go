package keys_test

import (
	"path/filepath"
	"strconv"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// indexKeys adds a partition with so many keys, looks one up, and reports whether the index then has a file.
func indexKeys(r *Rig, number, count int) bool {
	r.T.Helper()
	p := r.AddPartition(r.Topic, number)
	records := make([]record.Record, count)
	for i := range records {
		records[i] = record.Record{Key: strconv.AppendInt(nil, int64(i), 10), Value: []byte("v")}
	}
	_, err := p.Append(records...)
	Must(r.T, err)
	ignore := func(*partition.Partition, *record.Record) error { return nil }
	Must(r.T, r.Store.Keys().Latest(r.T.Context(), []*partition.Partition{p}, []byte("0"), ignore))
	files, err := filepath.Glob(p.Dir().PathOf(datadir.KeysPrefix + "*"))
	Must(r.T, err)
	return len(files) > 0
}

// A partition keeps up to 8,192 keys in memory, and a store 16 times as many. Further keys go to a file.
func TestARemovedPartitionsKeysNoLongerCount(t *testing.T) {
	t.Parallel()
	const most = 8 << 10
	r := NewRig(t, nil)
	for number := 1; number <= 16; number++ {
		WantEqual(t, "a file while the store has memory left", indexKeys(r, number, most), false)
	}
	WantEqual(t, "a file once the memory is used up", indexKeys(r, 17, 100), true)
	Must(t, r.Topic.DropPartition(1))
	WantEqual(t, "a file after a removal", indexKeys(r, 18, most), false)
}
