package daemon

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"topicfs/internal/kafka/cluster"
	"topicfs/internal/sys/handover"
)

// Two fields with the same tag would both be left out, with no error.
func TestWorkerGetsEverySetting(t *testing.T) {
	want := setup{
		Config: &Config{
			Mountpoint: "/mnt/\xff", DataDir: "/data", Defaults: map[string]string{"retention.ms": ""},
			ReadOnly: true, Adopt: true, ReadUncommitted: true, MaxBytes: 1, CheckInterval: time.Second,
			AllowOther: true, NoExec: true, Cluster: &cluster.Profile{Brokers: []string{"broker"}},
			LogFormat: "json", Listen: "listen", Advertise: "advertise", OpenToAll: true, Foreground: true,
		},
		LockPatience: time.Minute, DataID: fileID{2, 3}, Major: 4, Minor: 5, LogPath: "/log", IsConnectionNew: true,
	}
	var got setup
	if err := handover.Decode(handover.Encode(want), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
