package cluster

import (
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

func TestLineThatAClusterRefusesIsKept(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	k.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		produce := request.(*kmsg.ProduceRequest)
		response := produce.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: produce.Topics[0].Topic, TopicID: produce.Topics[0].TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}},
		}}
		return response, nil, true
	})
	file := Open(t, s.Path("log"), os.O_WRONLY|os.O_APPEND)
	Write(t, file, "refused")
	Check(t, file.Close())
	s.WantKept("the brokers' refusal", "refused")
}

func TestMetricsOfACluster(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.Sh(`seq 5 >> "$P/log"; echo 2 > "$P/cursors/group"`)
	const p = `{topic="t",partition="0"`
	WantSeries(t, Series(t, ReadFile(t, s.Mnt+"/.metrics")), map[string]float64{"replica_stale" + p + "}": 0, "cursor_lag_records" + p + `,cursor="group"}`: 3})
	k.setAway(true)
	Await(t, "staleness", func() bool { return Series(t, ReadFile(t, s.Mnt+"/.metrics"))["replica_stale"+p+"}"] == 1 })
}

func TestWriterOfAClustersTopicSeesWhatItWroteAndFetchesNothing(t *testing.T) {
	s := startKafka(t, kfake.SeedTopics(2, "t")).mounted()
	file := Open(t, s.Mnt+"/t/log", Appending)
	WantSize(t, "an empty log", file, 0)
	Write(t, file, "hello\n")
	WantSize(t, "log", file, 6)
	s.Restart()
	Write(t, file, "x\n")
	WantSize(t, "log after a restart", file, 8)
	s.WantOutput(`ls "$DATA" | grep -c '^t-' || true`, "0\n")

	s.WantOutput(`echo other >> $MNT/t/1/log; stat -c %s $MNT/t/log`, "14\n")
	Write(t, file, "y\n")
	WantSize(t, "log after another's stat", file, 10)
}

func TestTopicOfACluster(t *testing.T) {
	t.Parallel()
	k := startKafka(t, kfake.SeedTopics(2, "t"))
	s := k.mounted("--allow-other")
	s.WantOutput(`cd "$MNT/t"; printf 'a\t1\n' | cat >> log.kv; ls "$DATA" | grep -c '^t-' || true`, "0\n")
	follower := s.Follow(`cat "$MNT/t/@start.follow"`)
	follower("1\n")
	s.Sh(`mkdir "$MNT/t/2"; printf 'a\t2\n' | kcat -b $BROKERS -P -t t -p 2 -K '\t'`)
	follower("1\n2\n")
	s.Restart()
	s.WantOutput(`cd "$MNT/t"; echo 3 >> log; cat log keys/a; ls keys; topicfs consume --cursor c.d . | sort`, "1\n2\n3\n2a\n1\n2\n3\n")
	follower("1\n2\n3\n")
	s.WantFailure(`echo x >> "$P/log@0" || { cat "$MNT/.errors"; false; }`, 1, "a cluster cannot append conditionally")
}

func TestEnvelopesOfOtherTools(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	from, s := k.site(), Mounted(t, "--set", "retention.ms=-1")
	envelopes := from.Sh(`printf 'k:hi\n:\n' | ` + kcatWrites + `-K : -Z -H a=b -H c; ` + kcatReads + `-J`)
	AppendTo(t, s.Path("log.jsonl"), envelopes+
		`{"topic":"t","key":"gone","headers":[{"key":"h","value":"x"}],"timestamp":1700000000000,"partition":3,"offset":9}`+"\n")
	const headers = `"headers":[{"key":"a","value":"b"},{"key":"c","value":null}]}` + "\n"
	s.WantOutput(`cut -d , -f 3- "$P/log.jsonl"; tail -n 1 "$P/log.stamped" | cut -f 1`,
		`"key":"k","value":"hi",`+headers+`"key":null,"value":null,`+headers+`"key":"gone","value":null,"headers":[{"key":"h","value":"x"}]}`+"\n2023-11-14T22:13:20.000Z\n")
	for line, cause := range map[string]string{
		`{"value":"a","payload":"b"}`: "two names", `{"topic":"t","key":"k"}`: "no value", `{"payload":"a","lag":1}`: "unknown field",
		`{"payload":"a","headers":["k"]}`: "a header's value", `{"topic":"t","value_size":3,"timestamp":1,"partition":0,"offset":0}`: "unknown field",
	} {
		s.WantFailure(`echo '`+line+`' >> "$P/log.jsonl" || { tail -n 1 "$MNT/.errors"; false; }`, 1, cause)
	}
}

func TestWatchersHearOfAClustersGrowth(t *testing.T) {
	k := kafkaWithTopic(t)
	s, in := k.mounted(), NewInotify(t)
	in.Watch("log", s.Path("log"))
	in.Watch("dir", s.Partition)
	in.WantAfter("another client's record", func() { k.produce("x\n") }, "log MODIFY", "dir/log MODIFY")
}
