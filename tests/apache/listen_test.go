package tests

import (
	"strings"
	"testing"
)

// withJava has the command `k TOOL`, which is kafka-TOOL.sh aimed at the listener.
func withJava(t *testing.T) (s *site, run func(script, want string)) {
	s, _ = listening(t)
	s.needKafkaTools()
	return s, func(script, want string) {
		t.Helper()
		s.wantOutput(`k() { kafka tool "$1" --bootstrap-server $BROKERS "${@:2}"; }; `+script, want)
	}
}

func TestListenerServesJavasConsoleTools(t *testing.T) {
	t.Parallel()
	s, run := withJava(t)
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
	s.wantFailure(`kafka tool producer-perf-test --bootstrap-server $BROKERS --topic t --num-records 1 --record-size 1 --throughput -1 --transactional-id x`,
		1, "TransactionalIdAuthorizationException")
}

func TestListenerServesJavasVerifiersThroughRestarts(t *testing.T) {
	t.Parallel()
	s, run := withJava(t)
	s.sh(`mkdir $MNT/t/{1,2}; printf '%s\n' enable.idempotence=true retries=1000 retry.backoff.ms=10 batch.size=100 > producer.properties`)
	const count = "3000"
	consumer := s.command(`exec kafka tool verifiable-consumer --bootstrap-server $BROKERS --topic t --group-id g --verbose --max-messages ` + count + ` > consumed`)
	producer := s.command(`exec kafka tool verifiable-producer --bootstrap-server $BROKERS --topic t --throughput 1000 --repeating-keys 7 --command-config producer.properties --max-messages ` + count + ` > produced`)
	check(t, consumer.Start())
	check(t, producer.Start())
	for i, restart := range []func(){s.killWorker, s.reload, s.killWorker} {
		await(t, "more records", func() bool { return strings.Count(readFile(t, s.mnt+"/t/log"), "\n") > 700*i })
		restart()
	}
	check(t, producer.Wait())
	check(t, consumer.Wait())
	run(`places() { jq -r "select($1)"' | "\(.partition) \(.offset) \(.value)"' "${@:2}" | sort; }
		places true $MNT/t/log.jsonl > stored; wc -l < stored
		places '.name == "producer_send_success"' produced | cmp stored; places '.name == "record_data"' consumed | cmp stored
		cat $MNT/t/?/cursors/g | jq -s add`, count+"\n"+count+"\n")
}
