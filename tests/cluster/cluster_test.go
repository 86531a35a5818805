package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/internal/syntax/settings"
	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// TestClusterStories runs, with --brokers, the stories that do not depend on owning
// the segments. What they give to --set becomes the settings of topic t.
func TestClusterStories(t *testing.T) {
	t.Parallel()
	type kafkaKey struct{}
	params := StoryParams(t)
	params.Dir = ""
	for _, name := range strings.Fields("append batches compression consume consume_follow current cursors cursor_points delete_before follow jsonl kv multiline offsets pieces rm several tail times tools topic_ctl") {
		params.Files = append(params.Files, "../testdata/"+name+".txtar")
	}
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		k := startKafka(env.T().(testing.TB))
		env.Values[kafkaKey{}] = k
		env.Setenv("BROKERS", k.brokers)
		return setup(env)
	}
	params.Condition = ClusterCondition(true)
	params.Cmds["mount"] = Positive(0, func(ts *testscript.TestScript, flags []string) {
		k, configs := ts.Value(kafkaKey{}).(*kafka), settings.Assignments{}
		for ; len(flags) > 1 && flags[0] == "--set"; flags = flags[2:] {
			ts.Check(configs.Add(flags[1]))
		}
		if len(configs) > 0 && k.TopicInfo("t") == nil {
			ts.Check(k.CreateTopic("t", 1, configs.Changes()))
		}
		k.mount(SiteOf(ts), flags...)
	})
	testscript.Run(t, params)
}

func TestClusterIsSharedByMountsAndKcatInEveryCodec(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	a, b := k.mounted(), k.mounted()
	tailed := b.Follow(`tail -n +1 -s 0.02 -f $P/log`)
	want := ""
	for number, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		line := codec + strings.Repeat(" compresses", 50) + "\n"
		a.Sh(`echo compression.type=${1/none/uncompressed} > $MNT/t/config; printf %s "$2" >> $P/log`, codec, line)
		want += line
		tailed(want)
		a.Sh(`printf %s "$2" | `+kcatWrites+`-z $1`, codec, line)
		want += line
		for _, s := range []*Site{a, b} {
			WantFile(t, s.Path("log"), want)
			for offset := 2 * number; offset < 2*number+2; offset++ {
				if got := ReadFile(t, s.Path(fmt.Sprintf("@%d.batches", offset)))[22] & 7; int(got) != number {
					t.Errorf("offset %d has codec %d, want %s", offset, got, codec)
				}
			}
		}
	}
	tailed(want)
	b.WantOutput(`jq -r '"\(.offset) \(.timestamp) \(.value)"' $P/log.jsonl`, a.Sh(kcatReads+`-X check.crcs=true -f '%o %T %s\n'`))
}

func TestClusterIsListedWithoutFetching(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(2, "logs.a", "other"))
	Check(t, k.CreateTopic("logs.internal", 1, map[string]string{"kfake.is_internal": "true"}))
	k.produce("a\n")
	k.produce("b\n")
	fetches := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
	s := k.mounted("--topics", "t,logs.*")
	s.WantOutput(`cd $MNT; echo *; echo logs.a/[0-9]*; ls -R > /dev/null; jq -c '[.start, .end, .stale]' $P/stats`, "logs.a t\nlogs.a/0 logs.a/1\n[0,2,null]\n")
	s.WantFailure(`ls $MNT/other`, 2, "No such file")
	s.WantFailure(`mkdir $MNT/another`, 1, "Invalid argument")
	s.WantReported("--topics")
	s.Sh(`ls -l $MNT $MNT/t; topicfs status $MNT`)
	if fetches.Hits() > 0 {
		t.Errorf("listing made %d fetches", fetches.Hits())
	}
	WantFile(t, s.Path("log"), "a\nb\n")

	s.Unmount()
	k.produce("c\n")
	repeats := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		return r.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset < 1 // the last batch comes again, to be compared
	}})
	k.mount(s)
	WantFile(t, s.Path("log"), "a\nb\nc\n")
	if repeats.Hits() > 0 || fetches.Hits() == 0 {
		t.Errorf("%d of %d fetches were for what the replica had", repeats.Hits(), fetches.Hits())
	}
}

func TestClusterIsAdministeredThroughTheTree(t *testing.T) {
	t.Parallel()
	k := startKafka(t)
	s := k.mounted()
	s.WantOutput(`mkdir $MNT/t $MNT/t/1; kcat -b $BROKERS -L -J -t t | jq '.topics[0].partitions | length'`, "2\n")
	s.Sh(`printf '%s\n' retention.ms=2d min.insync.replicas=2 > $MNT/t/config; seq 0 9 >> $P/log`)
	configs, err := kadm.NewClient(k.client()).DescribeTopicConfigs(t.Context(), "t")
	Check(t, err)
	for _, c := range configs[0].Configs {
		if c.Key == "retention.ms" {
			WantText(t, c.Key, c.MaybeValue(), "172800000")
		}
	}
	k.mounted().WantOutput(`grep -E '^(retention.ms|min.insync)' $MNT/t/config`, "min.insync.replicas=2\nretention.ms=172800000\n")

	for _, refusal := range [][3]string{
		{`mkdir $MNT/t/5`, "Invalid argument", "the next is 2"},
		{`rmdir $MNT/t/1`, "not permitted", "cannot remove a partition"},
		{`rmdir $MNT/t`, "not empty", "t/0 holds records"},
		{`echo roll > $P/ctl`, "not permitted", "rolls its segments"},
		{`cat $P/log.batches >> $P/log.replica`, "not permitted", "gives the offsets itself"},
		{`echo retention.mss=1 > $MNT/t/config`, "Invalid argument", "did you mean"},
		{`echo delete-before 11 > $P/ctl`, "out of range", "t/0/ctl ERANGE"},
	} {
		s.WantFailure(refusal[0], 1, refusal[1])
		s.WantReported(refusal[2])
	}

	s.WantOutput(`echo delete-before 7 > $P/ctl; cat $P/start $P/log; `+kcatReads, "7\n7\n8\n9\n7\n8\n9\n")
	Check(t, k.DeleteRecords("t", 0, 9))
	s.WantOutput(`cat $P/start $P/log`, "9\n9\n")
	s.WantFailure(`cat $P/@8`, 1, "out of range")
	s.WantOutput(`echo delete-before end > $P/ctl; rmdir $MNT/t; ls $MNT`, "")
	if k.TopicInfo("t") != nil {
		t.Error("the cluster still has the topic")
	}
}

func TestClusterTakesMoreThanFitsARequest(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	k.mounted().Sh(`echo max.message.bytes=6MiB > $MNT/t/config
		{ seq -f %0999g 5000; printf '%05000000d\n' 0; echo last; } > $WORK/in; cat $WORK/in >> $P/log; cmp $WORK/in $P/log`)
	want := k.mounted().Sh(`sha256sum < $P/log`)
	k.site().WantOutput(kcatReads+`| sha256sum`, want)
}

func TestClusterMayBeTooOldForTopicIDs(t *testing.T) {
	t.Parallel()
	k := startKafka(t, kfake.MaxVersions(kversion.V2_4_0()))
	s := k.mounted()
	s.WantOutput(`mkdir -p $P; echo retention.ms=1d > $MNT/t/config; seq 3 >> $P/log; echo delete-before 1 > $P/ctl; cat $P/log`, "2\n3\n")
	k.moveLeader()
	s.WantOutput(`echo 4 >> $P/log; echo 2 > $P/cursors/g; cat $P/@cursor=g; rm $P/cursors/g`, "3\n4\n")
}

func TestClusterRoutesKeysAsKcatDoes(t *testing.T) {
	t.Parallel()
	s := startKafka(t, kfake.SeedTopics(3, "ours", "theirs")).mounted()
	s.Sh(`seq 30 | sed 's/.*/key&\t&/' > in; cat in >> $MNT/ours/log.kv
		kcat -b $BROKERS -P -t theirs -K $'\t' -X partitioner=murmur2 < in
		for p in 0 1 2; do test -s $MNT/ours/$p/log; cmp $MNT/{ours,theirs}/$p/log.kv; done`)
}

func TestClusterReplicaIsCompactedWithItsTopic(t *testing.T) {
	t.Parallel()
	k := startKafka(t)
	Check(t, k.CreateTopic("t", 1, map[string]string{"cleanup.policy": "compact", "segment.bytes": "1024"}))
	s := k.mounted()
	s.Sh(`cat $P/log; for i in 1 2 3 4; do printf 'k\t%0700d\n' $i >> $P/log.kv; done; printf 'last\t%0700d\n' 5 >> $P/log.kv`)
	const offsets = `jq .offset $P/log.jsonl`
	s.WantOutput(`echo clean > $P/ctl; `+offsets, "3\n4\n")
	k.Compact()
	k.mounted().WantOutput(offsets, "3\n4\n")
}

func TestClusterHidesAbortedAndOpenTransactions(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s, client := k.mounted(), k.client(kgo.TransactionalID("tx"))
	followed := s.Follow(`cat $P/log.follow`)
	for _, line := range []string{"aborted\n", "committed\n", "open\n"} {
		Check(t, client.BeginTransaction())
		k.produceWith(client, line)
		if line != "open\n" {
			Check(t, client.EndTransaction(t.Context(), line == "committed\n"))
		}
	}
	s.WantOutput(`echo later >> $P/log; cat $P/log $P/end`, "committed\n4\n")
	k.mounted().WantOutput(`jq .end $P/stats; cat $P/end`, "4\n4\n")
	k.mounted("--read-uncommitted").WantOutput(`jq .end $P/stats; cat $P/end $P/log`, "6\n6\naborted\ncommitted\nopen\nlater\n")
	Check(t, client.EndTransaction(t.Context(), kgo.TryAbort))
	s.WantOutput(`cat $P/log; `+kcatReads, "committed\nlater\ncommitted\nlater\n")
	followed("committed\nlater\n")
}

func TestClusterReplicaKeepsWithinItsBytes(t *testing.T) {
	t.Parallel()
	const batches, lines, bound = 100, 4096 / NumberedSize, 64 << 10
	k := kafkaWithTopic(t)
	s, client := k.mounted("--replica-bytes", "64KiB"), k.client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(time.Millisecond))
	for end := 0; end < 2*batches*lines; {
		for range batches {
			k.produceWith(client, Numbered(end, end+lines))
			end += lines
		}
		text, start := ReadFile(t, s.Path("log")), s.Start()
		WantText(t, "log", text, Numbered(start, end))
		if size := s.LogsOnDisk("*.log"); size > bound || size < bound/2 {
			t.Errorf("the replica takes %d bytes, want up to %d", size, bound)
		}
	}
	s.WantFailure(`cat $P/@0`, 1, "out of range")
	s.WantFailure(`cat $P/@ts=0`, 1, "out of range")
	s.WantReported("larger --replica-bytes")
	s.Unmount()
	k.mount(s, "--replica-bytes", "1GiB")
	WantFile(t, s.Path("@0"), Numbered(0, 2*batches*lines))
}

func TestClusterReplicaStartsAtItsTime(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	client := k.client()
	for _, age := range []time.Duration{3 * time.Hour, 2 * time.Hour, time.Minute} {
		Check(t, client.ProduceSync(t.Context(), &kgo.Record{Value: []byte(age.String()), Timestamp: time.Now().Add(-age)}).FirstErr())
	}
	s := k.mounted("--replica-since", "1h")
	s.WantOutput(`cat $P/start $P/log $P/@ts=-90m`, "2\n1m0s\n1m0s\n")
	s.WantFailure(`cat $P/@1`, 1, "out of range")
	s.WantFailure(`cat $P/@ts=-150m`, 1, "out of range")
	s.WantReported("larger --replica-since")
	k.mounted("--replica-since", "30s").WantOutput(`cat $P/start $P/log; echo new >> $P/log; cat $P/log`, "3\nnew\n")
}

func TestClusterRmCountsTheRecordsThatTheReplicaLacks(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	old := &kgo.Record{Value: []byte("old"), Timestamp: time.Now().Add(-2 * time.Hour)}
	Check(t, k.client().ProduceSync(t.Context(), old).FirstErr())
	s := k.mounted("--replica-since", "1h")
	s.WantOutput(`cat $P/log`, "")
	s.WantFailure(`topicfs rm $MNT/t`, 1, "has 1 record;")
	s.WantOutput(`topicfs rm --force $MNT/t > /dev/null; ls $MNT`, "")
}

func TestClusterCursorsAreGroupOffsets(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s, admin := k.mounted(), kadm.NewClient(k.client())
	s.WantOutput(`seq 0 5 >> $P/log; touch $P/cursors/g; cat $P/cursors/g; echo 2 > $P/cursors/g`, "0\n")
	offsets, err := admin.FetchOffsets(t.Context(), "g")
	Check(t, err)
	if offset, _ := offsets.Lookup("t", 0); offset.At != 2 {
		t.Errorf("the group is at %d, want 2", offset.At)
	}
	s.WantOutput(kcatReads+`-X group.id=g -o stored -c 2`, "2\n3\n")
	k.mounted().WantOutput(`ls $P/cursors; cat $P/@cursor=g`, "g\n4\n5\n")
	s.WantFailure(`echo 7 > $P/cursors/g`, 1, "out of range")
	s.WantOutput(`topicfs status --json $MNT | jq '.partitions[0].cursors[0].lag'; topicfs consume --cursor g $P; cat $P/cursors/g`, "2\n4\n5\n6\n")
	consumed := s.Follow(`topicfs consume --follow --cursor g $P`)
	k.produce("6\n")
	consumed("6\n")
	s.WantOutput(`topicfs consume --cursor h $P | wc -l; rm $P/cursors/h; ls $P/cursors`, "7\ng\n")

	k.client(kgo.ConsumerGroup("live"), kgo.ConsumeTopics("t"))
	_, err = k.WaitGroupStable(t.Context(), "live", 1)
	Check(t, err)
	s.WantFailure(`echo 1 > $P/cursors/live`, 1, "busy")
	s.WantReported("has live members")
}

func TestClusterAndLocalDirectoriesDoNotMix(t *testing.T) {
	t.Parallel()
	const mount = `topicfs mount $MNT --data $DATA `
	k := kafkaWithTopic(t)
	local, replica := k.site(), k.site()
	k.setAway(true)
	for _, s := range []*Site{local, replica} {
		s.WantFailure(mount+`--brokers $BROKERS`, 1, "the cluster is unreachable")
	}
	k.setAway(false)

	local.Mount()
	local.Sh(`mkdir -p $P; echo own >> $P/log`)
	local.Unmount()
	local.WantFailure(mount+`--brokers $BROKERS`, 1, "records of its own")

	k.mount(replica)
	replica.WantOutput(`echo theirs >> $P/log; cat $P/log`, "theirs\n")
	replica.Unmount()
	replica.WantFailure(mount, 1, "is a replica of a cluster")
	replica.WantFailure(mount+`--brokers `+startKafka(t, kfake.ClusterID("other")).brokers, 1, "replica of another cluster")
	replica.Mount("--read-only")
	WantFile(t, replica.Path("log"), "theirs\n")
}

func TestClusterFlagsAreChecked(t *testing.T) {
	t.Parallel()
	s := startKafka(t).site()
	for flags, cause := range map[string]string{
		"--topics t":                               "--topics needs --brokers",
		"--replica-bytes 1G":                       "--replica-bytes needs --brokers",
		"--replica-since 1h":                       "--replica-since needs --brokers",
		"-F file":                                  "--client-config needs --brokers",
		"--brokers ''":                             "HOST:PORT",
		"--brokers $BROKERS,":                      "HOST:PORT",
		"--brokers $BROKERS --read-only":           "cannot go with --brokers",
		"--brokers $BROKERS --adopt":               "cannot go with --brokers",
		"--brokers $BROKERS --set retention.ms=1d": "the cluster's to set",
		"--brokers $BROKERS --topics 't,['":        "no pattern",
		"--brokers $BROKERS --replica-bytes 0":     "no size",
		"--brokers $BROKERS --replica-since 5":     "no length of time",
		"--brokers $BROKERS -F <(echo)":            "regular file",
	} {
		s.WantFailure(`topicfs mount $MNT --data $DATA `+flags, 2, cause)
	}
	if _, err := os.Stat(s.Data); err == nil {
		t.Error("wrong usage made the data directory")
	}
}

func TestClusterIsTheOnlyCauseOfNetworkSockets(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "strace")
	s := kafkaWithTopic(t).site()
	const traced = `strace -f --seccomp-bpf -e trace=socket -o trace topicfs mount $MNT --data "$@" > /dev/null &
		until test -e $MNT/.errors; do kill -0 $!; sleep 0.02; done
		mkdir -p $P; echo a >> $P/log; cat $P/log $P/stats > /dev/null; topicfs unmount $MNT; wait; cat trace`
	if trace := s.Sh(traced, "local"); strings.Contains(trace, "AF_INET") {
		t.Errorf("a local mount opened a network socket:\n%s", trace)
	}
	if trace := s.Sh(`set -- replica --brokers $BROKERS; ` + traced); !strings.Contains(trace, "AF_INET") {
		t.Errorf("the trace misses a cluster mount's sockets:\n%s", trace)
	}
}
