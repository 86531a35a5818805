package engine_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs/crashfs"
)

func TestNoCrashLeavesANewPartitionWithoutItsAccess(t *testing.T) {
	t.Parallel()
	disk := crashfs.New(time.Now)
	store, err := engine.Open("/data", engine.Options{FS: disk})
	Must(t, err)
	topic, err := store.CreateTopic("events")
	Must(t, err)
	var crashes []*crashfs.Disk
	random := rand.New(rand.NewPCG(1, 1))
	crash := func(crashfs.Call) error {
		crashes = append(crashes, disk.Clone(), disk.PowerCut(random, 0), disk.PowerCut(random, 0.5), disk.PowerCut(random, 0.5))
		return nil
	}
	disk.Before = crash
	_, err = topic.CreatePartitionWith(0, engine.PartitionAccess{"": {Mode: new(uint32(0o700))}, "log": {Mode: new(uint32(0o600))}})
	Must(t, err)
	disk.Before = nil
	Must(t, crash(crashfs.Call{}))
	Must(t, store.Close())

	made := 0
	for i, crashed := range crashes {
		store, err := engine.Open("/data", engine.Options{FS: crashed})
		Must(t, err)
		topic, err := store.Topic("events")
		Must(t, err)
		if topic.HasPartition(0) {
			made++
			if store.Access("events/0").Mode == nil || store.Access("events/0/log").Mode == nil {
				t.Errorf("after crash %d the partition has the default mode", i)
			}
		}
		Must(t, store.Close())
	}
	if made == 0 || made == len(crashes) {
		t.Errorf("%d of %d crashes left the partition", made, len(crashes))
	}
}
func TestSetAccessKeepsStagedSettings(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"retention.ms": "5000"})
	Must(t, r.Topic.Stage(Config{"retention.ms": "7000"}))
	Must(t, r.Store.SetAccess("events/0/log", datadir.Access{Mode: new(uint32(0o640))}))
	Must(t, r.Store.SetAccess("events/0/log", datadir.Access{UID: new(uint32(33))}))
	WantEqual(t, "retention.ms in force", r.Topic.Config()["retention.ms"], "5000")
	r.Kill()
	r.Start()
	WantEqual(t, "retention.ms", r.Topic.Config()["retention.ms"], "7000")
	a := r.Store.Access("events/0/log")
	WantEqual(t, "mode and owner", [2]uint32{*a.Mode, *a.UID}, [2]uint32{0o640, 33})
}

func TestANewPartitionForgetsOnlyItsOwnPredecessorsAccess(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	paths := []string{"events/10/log", "events/1", "events/config", "events/1/log", "events/10", "events/0", "events"}
	for i, path := range paths {
		Must(t, r.Store.SetAccess(path, datadir.Access{UID: new(uint32(i))}))
		Must(t, r.Store.SetAccess(path, datadir.Access{Mode: new(uint32(0o600))}))
	}
	_, err := r.Topic.CreatePartition(1)
	Must(t, err)
	r.Stop()
	r.Start()
	for i, path := range paths {
		a := r.Store.Access(path)
		kept := a.UID != nil && *a.UID == uint32(i) && a.Mode != nil
		WantEqual(t, path+" keeps its access", kept, path != "events/1" && path != "events/1/log")
	}
}
