package engine

import (
	"testing"

	"topicfs/internal/data/datadir"
)

func TestSetAccessKeepsStagedSettings(t *testing.T) {
	r := newRig(t, config{"retention.ms": "5000"})
	must(t, r.topic.Stage(config{"retention.ms": "7000"}))
	must(t, r.store.SetAccess("events/0/log", datadir.Access{Mode: new(uint32(0o640))}))
	must(t, r.store.SetAccess("events/0/log", datadir.Access{UID: new(uint32(33))}))
	wantEqual(t, "retention.ms in force", r.topic.Config()["retention.ms"], "5000")
	r.kill()
	r.start()
	wantEqual(t, "retention.ms", r.topic.Config()["retention.ms"], "7000")
	a := r.store.Access("events/0/log")
	wantEqual(t, "mode and owner", [2]uint32{*a.Mode, *a.UID}, [2]uint32{0o640, 33})
}

func TestANewPartitionForgetsOnlyItsOwnPredecessorsAccess(t *testing.T) {
	r := newRig(t, nil)
	paths := []string{"events/10/log", "events/1", "events/config", "events/1/log", "events/10", "events/0", "events"}
	for i, path := range paths {
		must(t, r.store.SetAccess(path, datadir.Access{UID: new(uint32(i))}))
		must(t, r.store.SetAccess(path, datadir.Access{Mode: new(uint32(0o600))}))
	}
	_, err := r.topic.CreatePartition(1)
	must(t, err)
	r.stop()
	r.start()
	for i, path := range paths {
		a := r.store.Access(path)
		kept := a.UID != nil && *a.UID == uint32(i) && a.Mode != nil
		wantEqual(t, path+" keeps its access", kept, path != "events/1" && path != "events/1/log")
	}
}
