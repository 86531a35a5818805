package engine

import "testing"

func TestSetAccessKeepsStagedSettings(t *testing.T) {
	r := newRig(t, config{"retention.ms": "5000"})
	must(t, r.topic.Stage(config{"retention.ms": "7000"}))
	must(t, r.store.SetAccess("events/0/log", Access{Mode: new(uint32(0o640))}))
	must(t, r.store.SetAccess("events/0/log", Access{UID: new(uint32(33))}))
	wantEqual(t, "retention.ms in force", r.topic.Config()["retention.ms"], "5000")
	r.kill()
	r.start()
	wantEqual(t, "retention.ms", r.topic.Config()["retention.ms"], "7000")
	a := r.store.Access("events/0/log")
	wantEqual(t, "mode and owner", [2]uint32{*a.Mode, *a.UID}, [2]uint32{0o640, 33})
}
