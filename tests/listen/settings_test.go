package listen

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// describe returns the settings of a topic that come from one source, as lines.
func describe(t *testing.T, e Endpoint, topic string, source kmsg.ConfigSource) (lines string) {
	t.Helper()
	described, err := e.Admin(t).DescribeTopicConfigs(t.Context(), topic)
	Check(t, err)
	Check(t, described[0].Err)
	for _, c := range described[0].Configs {
		if c.Source == source {
			lines += c.Key + "=" + c.MaybeValue() + "\n"
		}
	}
	return lines
}

func TestSettingsFromAClusterAreKeptAsWritten(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	_, err := e.Admin(t).CreateTopic(t.Context(), 1, 1, map[string]*string{
		"cleanup.policy": new(""), "retention.ms": new("0"), "max.message.bytes": new("100000000"),
		"min.insync.replicas": new("2"), "message.format.version": new("2.8-IV1"),
	}, "mirrored")
	Check(t, err)
	s.Unmount()
	s.Mount("--listen", "0")
	e = s.FindListener()
	const others = "max.message.bytes=100000000\nmessage.format.version=2.8-IV1\nmin.insync.replicas=2\nretention.ms=0\n"
	WantText(t, "its own settings", describe(t, e, "mirrored", kmsg.ConfigSourceDynamicTopicConfig), "cleanup.policy=\n"+others)
	s.WantOutput(`grep -vxFf $MNT/t/config $MNT/mirrored/config`, "cleanup.policy=[]\n"+others)
	s.WantOutput(`cd $MNT/mirrored/0; kcat -b $BROKERS -P -t mirrored -X acks=all <<< kept; echo roll > ctl; echo clean > ctl; cat log`, "kept\n")

	altered, err := e.Admin(t).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{
		{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("delete,compact")}, {Op: kadm.DeleteConfig, Name: "retention.ms"},
	}, "mirrored")
	Check(t, errors.Join(err, altered[0].Err))
	s.WantOutput(`grep -E '^(cleanup|retention.ms)' $MNT/mirrored/config`, "cleanup.policy=delete,compact\nretention.ms=604800000\n")
	altered, err = e.Admin(t).AlterTopicConfigsState(t.Context(), []kadm.AlterConfig{{Name: "preallocate", Value: new("true")}}, "mirrored")
	Check(t, errors.Join(err, altered[0].Err))
	WantText(t, "its own settings", describe(t, e, "mirrored", kmsg.ConfigSourceDynamicTopicConfig), "preallocate=true\n")
}

func TestStoreWideSettingsAreSavedAndNoTopics(t *testing.T) {
	t.Parallel()
	s, _ := Listening(t, "--set", "num.partitions=3", "--set", "log.retention.hours=1")
	s.WantOutput(`kcat -b $BROKERS -P -t asked <<< x; ls -d $MNT/asked/[0-9] | wc -l`, "3\n")
	s.WantFailure(`echo num.partitions=2 > $MNT/t/config`, 1, "Invalid argument")
	s.WantReported("give it to --set")
	s.Unmount()
	s.Mount("--listen", "0", "--set", "auto.create.topics.enable=false")
	e := s.FindListener()
	metadata := Ask[*kmsg.MetadataResponse](Dial(t, e), &kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("typo")}}}, 9)
	if code := metadata.Topics[0].ErrorCode; code != kerr.UnknownTopicOrPartition.Code {
		t.Errorf("asking for a missing topic gave %v", kerr.ErrorForCode(code))
	}
	made, err := e.Admin(t).CreateTopic(t.Context(), -1, -1, nil, "made.up")
	Check(t, err)
	s.WantOutput(`ls $MNT; ls -d $MNT/made.up/[0-9] | wc -l; cut -d ' ' -f 2 $DATA/made.up-0/partition.metadata | tail -n 1 | tr _- /+`,
		fmt.Sprintf("asked\nmade.up\nt\n3\n%.22s", made.ID)+"\n")
	WantText(t, "the defaults", describe(t, e, "made.up", kmsg.ConfigSourceStaticBrokerConfig), "retention.ms=3600000\n")
	if _, err := e.Admin(t).CreateTopic(t.Context(), 1, 1, nil, "made_up"); !errors.Is(err, kerr.InvalidTopicException) {
		t.Errorf("a colliding name gave %v", err)
	}
}

func TestRepeatedResourceIsDescribedOnce(t *testing.T) {
	t.Parallel()
	_, e := Listening(t)
	asked := []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"flush.ms"}},
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"segment.ms"}},
	}
	got := Ask[*kmsg.DescribeConfigsResponse](Dial(t, e), &kmsg.DescribeConfigsRequest{Resources: slices.Repeat(asked, 1000)}, 4).Resources
	if len(got) != 1 || len(got[0].Configs) != 2 {
		t.Errorf("got %d resources, the first with %d settings", len(got), len(got[0].Configs))
	}
}

func TestLogDirsHaveTheSizesOfTheLogs(t *testing.T) {
	t.Parallel()
	s, e := Listening(t, "--max-bytes", "1GiB")
	s.Sh(`seq 100 >> $P/log; echo roll > $P/ctl; seq 10 >> $P/log`)
	dir := Ask[*kmsg.DescribeLogDirsResponse](Dial(t, e), &kmsg.DescribeLogDirsRequest{}, 4).Dirs[0]
	s.WantOutput(`cat $DATA/t-0/*.log | wc -c`, fmt.Sprintln(dir.Topics[0].Partitions[0].Size))
	if dir.Dir != s.Data || dir.TotalBytes > 1<<30 || dir.UsableBytes <= 0 || dir.UsableBytes >= dir.TotalBytes {
		t.Errorf("got %+v", dir)
	}
}

func TestWhatWouldNotBeEnforcedIsRefused(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	admin := e.Admin(t)
	quotas, err := admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("ann")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 5}},
	}})
	Check(t, err)
	users, err := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "x"}})
	Check(t, err)
	brokers, err := admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("5")}}, 1)
	Check(t, err)
	for words, err := range map[string]error{"no quotas": quotas[0].Err, "keeps no credentials": users["ann"].Err, "changed with --set": brokers[0].Err} {
		if err == nil || kerr.IsRetriable(err) {
			t.Errorf("%s: got %v", words, err)
		}
		s.WantReported(words)
	}
}

// A tool that copies settings to Kafka would fail on this one, and one that replaces them all would drop it.
func TestClientsNeitherSeeNorChangeMultilineStart(t *testing.T) {
	t.Parallel()
	s, e := Listening(t, "--set", "multiline.start=^all")
	s.Configure("multiline.start=^own", "retention.ms=1000000")
	Await(t, "the close to take effect", func() bool { return describe(t, e, "t", kmsg.ConfigSourceDynamicTopicConfig) != "" })
	WantText(t, "its own settings", describe(t, e, "t", kmsg.ConfigSourceDynamicTopicConfig), "retention.ms=1000000\n")
	WantText(t, "the defaults", describe(t, e, "t", kmsg.ConfigSourceStaticBrokerConfig), "")
	altered, err := e.Admin(t).AlterTopicConfigsState(t.Context(), []kadm.AlterConfig{{Name: "preallocate", Value: new("true")}}, "t")
	Check(t, errors.Join(err, altered[0].Err))
	altered, err = e.Admin(t).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "multiline.start", Value: new("^other")}}, "t")
	if err != nil || !errors.Is(altered[0].Err, kerr.InvalidConfig) {
		t.Errorf("setting it gave %v, %v", altered, err)
	}
	s.WantOutput(`grep multiline $MNT/t/config`, "multiline.start=^own\n")
}
