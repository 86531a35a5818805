package cluster

import (
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// wantOwnSettings asks the cluster which settings topic t does not take from the brokers.
func (k *kafka) wantOwnSettings(want map[string]string) {
	k.t.Helper()
	topics, err := kadm.NewClient(k.client()).DescribeTopicConfigs(Patiently(k.t), "t")
	Check(k.t, err)
	own := map[string]string{}
	for _, config := range topics[0].Configs {
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own[config.Key] = config.MaybeValue()
		}
	}
	if !maps.Equal(own, want) {
		k.t.Errorf("the topic's own settings are %v, want %v", own, want)
	}
}

func TestClusterGetsOnlyTheEditedSettings(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	// Each echo is a process that closes the file, so the daemon sees a close after every line. The
	// 	// edited line comes early, so each of those closes finds a change that it could apply too soon.
	s.Sh(`sed 's/^delete.retention.ms=.*/delete.retention.ms=2d/' $MNT/t/config > edited
		while read -r line; do env echo "$line"; done < edited > $MNT/t/config
		grep -x delete.retention.ms=172800000 $MNT/t/config`)
	k.wantOwnSettings(map[string]string{"delete.retention.ms": "172800000"})
}

func TestClusterNeverGetsAPartOfAValue(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	// A retention of 1 ms, even for a moment, could delete every record.
	s.WantOutput(`exec 3> $MNT/t/config; printf retention.ms=1 >&3; grep -cx retention.ms=1 $MNT/t/config || true
		printf d >&3; exec 3>&-; grep ^retention.ms $MNT/t/config`, "0\nretention.ms=86400000\n")
	k.wantOwnSettings(map[string]string{"retention.ms": "86400000"})
}

func TestMultilineStartStaysOnItsHost(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	own, other := k.mounted(), k.mounted("--set", "multiline.start=^[a #]{1,2}")
	const write = `env printf 'a\nb\nc\nd\n' >> $P/log; cat $P/end; grep multiline $MNT/t/config`
	other.WantOutput(write, "1\nmultiline.start=\"^[a #]{1,2}\"\n")
	own.Configure("multiline.start=^[ac]")
	own.WantOutput(write, "3\nmultiline.start=^[ac]\n")
	other.WantOutput(write, "4\nmultiline.start=\"^[a #]{1,2}\"\n")
	own.WantOutput(`echo delete-before end > $P/ctl; rmdir $MNT/t; mkdir $MNT/t; grep -c multiline $MNT/t/config || true`, "0\n")
}
