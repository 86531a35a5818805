package keys_test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/segmentset"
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
	WantEqual(r.T, "the first key", latest(r, "0", p), fmt.Sprintf("v in %d@0", number))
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

func TestAGarbledIndexIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	WantEqual(t, "a file for so many keys", indexKeys(r, 1, 9000), true)
	r.Stop()
	files, err := filepath.Glob(filepath.Join(r.Dir, "events-1", datadir.KeysPrefix+"*"))
	Must(t, err)
	r.EditFile(files[0], func(data []byte) []byte {
		for i := 100; i < len(data)*9/10; i += 100 { // The end is spared, so that the file still opens.
			data[i] ^= 1
		}
		return data
	})
	r.Start()
	p, err := r.Topic.Partition(t.Context(), 1)
	Must(t, err)
	for key := 0; key < 9000; key += 1000 {
		WantEqual(t, "a key", latest(r, strconv.Itoa(key), p), fmt.Sprintf("v in 1@%d", key))
	}
	r.WantReport("rebuilding the key index")
}

// ENOENT would tell the user that the key does not exist, and would fail the cleaning of the other partitions.
func TestARemovedPartitionsIndexSaysThatItWasRemoved(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	partitions := addPartitions(r, "a@2", "a=1@1")
	tombstone := &record.Record{Key: []byte("a"), Timestamp: Epoch.UnixMilli() + 2}
	hides, err := r.Store.Keys().HidesValue(t.Context(), tombstone, partitions[1:])
	Must(t, err)
	WantEqual(t, "the tombstone hides a value at first", hides, true)

	Must(t, r.Topic.DropPartition(1))
	hides, err = r.Store.Keys().HidesValue(t.Context(), tombstone, partitions[1:])
	Must(t, err)
	WantEqual(t, "the tombstone hides a value after the removal", hides, false)
	WantError(t, r.Store.Keys().Latest(t.Context(), partitions[1:], tombstone.Key, nil), segmentset.ErrRemoved)
}
