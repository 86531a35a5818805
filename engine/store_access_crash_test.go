package engine

import (
	"math/rand/v2"
	"testing"
	"time"

	"topicfs/internal/sys/vfs/crashfs"
)

func TestNoCrashLeavesANewPartitionWithoutItsAccess(t *testing.T) {
	disk := crashfs.New(time.Now)
	store, err := Open("/data", Options{FS: disk})
	must(t, err)
	topic, err := store.CreateTopic("events")
	must(t, err)
	var crashes []*crashfs.Disk
	random := rand.New(rand.NewPCG(1, 1))
	crash := func(crashfs.Call) error {
		crashes = append(crashes, disk.Clone(), disk.PowerCut(random, 0), disk.PowerCut(random, 0.5), disk.PowerCut(random, 0.5))
		return nil
	}
	disk.Before = crash
	_, err = topic.CreatePartitionWith(0, PartitionAccess{"": {Mode: new(uint32(0o700))}, "log": {Mode: new(uint32(0o600))}})
	must(t, err)
	disk.Before = nil
	must(t, crash(crashfs.Call{}))
	must(t, store.Close())

	made := 0
	for i, crashed := range crashes {
		store, err := Open("/data", Options{FS: crashed})
		must(t, err)
		topic, err := store.Topic("events")
		must(t, err)
		if topic.HasPartition(0) {
			made++
			if store.Access("events/0").Mode == nil || store.Access("events/0/log").Mode == nil {
				t.Errorf("after crash %d the partition has the default mode", i)
			}
		}
		must(t, store.Close())
	}
	if made == 0 || made == len(crashes) {
		t.Errorf("%d of %d crashes left the partition", made, len(crashes))
	}
}
