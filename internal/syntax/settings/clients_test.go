package settings

import (
	"maps"
	"strings"
	"testing"
)

func TestClientsReadBackWhatTheyWrote(t *testing.T) {
	for _, assignment := range []string{
		"cleanup.policy=delete,compact", "cleanup.policy=compact,delete", "cleanup.policy=", "min.cleanable.dirty.ratio=1.0", "min.cleanable.dirty.ratio=0.10",
		"min.cleanable.dirty.ratio=1.0E-4", "max.message.bytes=2147483647", "segment.index.bytes=4", "segment.bytes=14", "retention.bytes=-5",
		"min.insync.replicas=2", "message.format.version=2.8-IV1", "message.downconversion.enable=false", "leader.replication.throttled.replicas=1:2,0:1",
	} {
		key, value, _ := strings.Cut(assignment, "=")
		canonical, err := CheckFromClient(key, value)
		own := map[string]string{key: canonical}
		if shown, found := Resolve(own).Shown(own)[key]; err != nil || !found || ForClient(shown) != value {
			t.Errorf("%s is shown as %q, %v", assignment, shown, err)
		}
	}
}

func TestClientsAreHeldToKafkasSpelling(t *testing.T) {
	for assignment, words := range map[string]string{
		"retention.ms=1s":       `Kafka spells that "1000"`,
		"compression.type=GZIP": `Kafka spells that "gzip"`,
		"cleanup.policy=Delete": `Kafka spells that "delete"`,
		"cleanup.policy=[]":     `Kafka spells that ""`,
		"retention.ms=":         "needs a value",
		"num.partitions=2":      "give it to --set",
		"leader.replication.throttled.replicas=" + strings.Repeat("0:1,", 3000): "over 8192 bytes",
	} {
		key, value, _ := strings.Cut(assignment, "=")
		_, err := CheckFromClient(key, value)
		wantRefusal(t, assignment, err, words)
	}
}

func TestValuesActAsTheNearestThatCanBeDone(t *testing.T) {
	for written, same := range map[string]string{
		"max.message.bytes=2147483647":                   "max.message.bytes=64MiB",
		"segment.index.bytes=4":                          "segment.index.bytes=24",
		"segment.bytes=14":                               "segment.bytes=1024",
		"retention.bytes=-5":                             "retention.bytes=-1",
		"internal.segment.bytes=2048 segment.bytes=4096": "segment.bytes=2048",
		"cleanup.policy=[] retention.bytes=5":            "cleanup.policy=[] retention.ms=-1",
		"min.insync.replicas=2 segment.jitter.ms=1":      "",

		"message.timestamp.difference.max.ms=5 message.timestamp.after.max.ms=7": "message.timestamp.before.max.ms=5 message.timestamp.after.max.ms=7",
	} {
		if got, want := Resolve(layerOf(written)), Resolve(layerOf(same)); got != want {
			t.Errorf("%s gave %+v, want %+v", written, got, want)
		}
	}
}

func layerOf(assignments string) map[string]string {
	layer := map[string]string{}
	for assignment := range strings.FieldsSeq(assignments) {
		key, value, _ := strings.Cut(assignment, "=")
		layer[key] = value
	}
	return layer
}

func TestEmptyPolicyKeepsEverythingButShowsRetentionAsSet(t *testing.T) {
	own := layerOf("cleanup.policy=[] retention.bytes=5")
	set := Resolve(own)
	if set.Delete || set.Compact || set.RetentionMs != -1 || set.RetentionBytes != -1 {
		t.Errorf("got %+v", set)
	}
	if shown := set.Shown(own); shown["retention.ms"] != "604800000" || shown["retention.bytes"] != "5" {
		t.Errorf("got %v", shown)
	}
}

func TestRelease2GetsOnlyValuesThatItTakes(t *testing.T) {
	for own, want := range map[string]string{
		"cleanup.policy=[] retention.ms=5":                                   "cleanup.policy=delete retention.ms=-1 retention.bytes=-1",
		"retention.bytes=-5 max.message.bytes=99999999 segment.bytes=14":     "retention.bytes=-1 max.message.bytes=67108864 segment.bytes=1024",
		"cleanup.policy=delete,compact segment.jitter.ms=1 retention.ms=100": "cleanup.policy=delete,compact segment.jitter.ms=1 retention.ms=100",
	} {
		if got := ForRelease2(layerOf(own)); !maps.Equal(got, layerOf(want)) {
			t.Errorf("%s gave %v", own, got)
		}
	}
}
