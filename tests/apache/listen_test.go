package apache

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "topicfs/tests/harness"
)

// withJava makes a listening site. In the scripts given to run, `k TOOL` runs kafka-TOOL.sh against the listener.
func withJava(t *testing.T) (s *Site, run func(script, want string)) {
	s, _ = Listening(t)
	needKafkaTools(s)
	return s, func(script, want string) {
		t.Helper()
		s.WantOutput(`k() { kafka tool "$1" --bootstrap-server $BROKERS "${@:2}"; }; `+script, want)
	}
}

func TestListenerServesJavasConsoleTools(t *testing.T) {
	t.Parallel()
	_, run := withJava(t)
	run(`k topics --create --topic orders --partitions 2 --config retention.ms=-1; k topics --alter --topic orders --partitions 3
		k configs --alter --topic orders --add-config cleanup.policy=compact > /dev/null
		k topics --describe --topic orders | grep -o 'PartitionCount: .\|Configs.*\|Leader: .' | uniq; ls -d $MNT/orders/[0-9] | wc -l`,
		"Created topic orders.\nPartitionCount: 3\nConfigs: cleanup.policy=compact,retention.ms=-1\nLeader: 1\n3\n")
	run(`seq 3 | k console-producer --topic t --compression-codec zstd; echo 4 >> $P/log; cat $P/log
		k console-consumer --topic t --group 'my app' --from-beginning --max-messages 4; echo 5 >> $P/log; cat $P/cursors/my%20app`,
		"1\n2\n3\n4\n1\n2\n3\n4\n4\n")
	run(`k consumer-groups --describe --all-groups | awk '/^my app/ { print $3, $4, $5, $6, $7 }'
		topicfs status --json $MNT | jq -c '.. | objects | select(.name? == "my%20app") | [.offset, .lag]'
		k consumer-groups --group 'my app' --topic t --reset-offsets --to-offset 3 --execute > /dev/null
		topicfs consume --cursor my%20app $MNT/t -- cat`, "t 0 4 5 1\n[4,1]\n4\n5\n")
	run(`echo '{"version":1,"partitions":[{"topic":"t","partition":0,"offset":2}]}' > cut.json; k delete-records --offset-json-file cut.json > /dev/null
		k topics --delete --topic orders; cat $P/start $MNT/.errors; ls $MNT`, "2\nt\n")
}

func TestListenerServesJavasVerifiersThroughRestarts(t *testing.T) {
	t.Parallel()
	s, run := withJava(t)
	s.Sh(`mkdir $MNT/t/{1,2}; printf '%s\n' enable.idempotence=true retries=1000 retry.backoff.ms=10 batch.size=100 > producer.properties`)
	const count = "3000"
	consumer := s.Command(`exec kafka tool verifiable-consumer --bootstrap-server $BROKERS --topic t --group-id g --verbose --max-messages ` + count + ` > consumed`)
	producer := s.Command(`exec kafka tool verifiable-producer --bootstrap-server $BROKERS --topic t --throughput 1000 --repeating-keys 7 --command-config producer.properties --max-messages ` + count + ` > produced`)
	Check(t, consumer.Start())
	Check(t, producer.Start())
	for i, restart := range []func(){s.KillWorker, s.Reload, s.KillWorker} {
		Await(t, "more records", func() bool { return strings.Count(ReadFile(t, s.Mnt+"/t/log"), "\n") > 700*i })
		restart()
	}
	Check(t, producer.Wait())
	Check(t, consumer.Wait())
	run(`places() { jq -r "select($1)"' | "\(.partition) \(.offset) \(.value)"' "${@:2}" | sort; }
		places true $MNT/t/log.jsonl > stored; wc -l < stored
		places '.name == "producer_send_success"' produced | cmp stored; places '.name == "record_data"' consumed | cmp stored
		cat $MNT/t/?/cursors/g | jq -s add`, count+"\n"+count+"\n")
}

func TestReadOnlyListenerServesABrokersDirectory(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	writer, s := a.mounted(t, "left"), a.site(t, "left")
	writer.Sh(`mkdir $MNT/$T`)
	transact(t, a, "left", "aborted", "committed", "aborted", "committed", "open")
	s.Sh(`mkdir $DATA; cp -a "$1"/left-0 $DATA`, a.dir+"/1/data")
	for _, flag := range []string{"--read-only", "--adopt"} {
		before := s.Sh(`find $DATA -type f | xargs cksum`)
		s.Mount(flag, "--listen", "0")
		e := s.FindListener()
		s.Env = append(s.Env, "T=left")
		s.WantOutput(KcatReadsT+`-f '%o %s\n'`, "2 committed\n6 committed\n")
		s.WantOutput(KcatReadsT+`-X isolation.level=read_uncommitted`, "aborted\ncommitted\naborted\ncommitted\nopen\n")
		for _, from := range []int64{0, 1, 3, 4, 5} {
			consumer := e.Client(t, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxPartitionBytes(1),
				kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"left": {0: kgo.NewOffset().At(from)}}))
			WantText(t, fmt.Sprint("from ", from), Poll(t, consumer, 1), "committed\n")
			consumer.Close()
		}
		for _, want := range []int64{2, 6} {
			member := e.Member(t, "g", kgo.ConsumeTopics("left"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			got := member.PollRecords(Patiently(t), 1).Records()
			if len(got) != 1 || got[0].Offset != want {
				t.Fatalf("the group went on at %+v, not at %d", got, want)
			}
			Check(t, member.CommitRecords(t.Context(), got...))
			member.Close()
			s.KillWorker()
		}
		if flag == "--read-only" {
			s.WantFailure(KcatWritesT+`<<< x`, 1, "authorization failed")
			if _, err := e.Admin(t).DeleteTopic(t.Context(), "left"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Errorf("deleting the topic gave %v", err)
			}
			s.WantOutput(`find $DATA -type f | xargs cksum`, before)
		}
		s.Unmount()
	}
}
