package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/testenv"
)

// A test must not set the machine's clock. But to the daemon, a step forward is only that the wall
// time has gained on the uptime, and a time namespace can bring that about.
func TestAStepOfTheClockDeletesNothing(t *testing.T) {
	t.Parallel()
	needRoot(t)
	testenv.Tool(t, "unshare")
	s := newSite(t)
	s.sh(`unshare --time --fork --boottime $((30 * 86400)) topicfs mount "$MNT" --data "$DATA"`)
	s.findDaemon()
	s.sh(`mkdir -p "$P"; echo "{\"timestamp\":$(date -d '30 days ago' +%s),\"value\":\"kept\"}" >> "$P/log.jsonl"`)
	s.unmount()
	s.sh(`touch -d '30 days ago 1 minute ago' "$DATA"/t-0/*.log`)
	s.mount()
	s.wantOutput(`echo clean > "$P/ctl"; cat "$P/log"`, "kept\n")
	s.unmount()

	// After a reboot the same dates count in full.
	s.sh(`echo garbled > "$DATA/topicfs.clock"`)
	s.mount()
	s.wantOutput(`echo clean > "$P/ctl"; cat "$P/log"`, "")
}

func TestKeysDeletedInAnotherPartitionStayDeleted(t *testing.T) {
	t.Parallel()
	s, _ := listening(t, "--set", "cleanup.policy=compact", "--set", "delete.retention.ms=0")
	s.sh(`mkdir "$MNT"/t/{1,2}; printf '%s:value\n' a b c d e f | kcat -b $BROKERS -P -t t -K :
		until test "$(date +%s%3N)" -gt "$(tail -n 1 "$MNT/t/log.jsonl" | jq .timestamp)"; do :; done
		printf '%s\t\\N\n' a b c d e f >> "$MNT/t/log.kv"
		for p in "$MNT"/t/?; do printf 'roll\nclean\nclean\n' > $p/ctl; done`)
	if !strings.Contains(readFile(t, s.mnt+"/t/log.kv"), "value") {
		t.Fatal("no value is in another partition than its tombstone")
	}
	s.unmount()
	s.mount()
	s.wantOutput(`ls "$MNT/t/keys"; cat "$MNT/t/latest"`, "")
}

func TestTablesOpenBesideCompaction(t *testing.T) {
	t.Parallel()
	s := mounted(t, "--set", "cleanup.policy=compact")
	s.sh(`seq -f "%.0f	value" 20000 >> "$P/log.kv"; printf 'large\t%20000s\n' >> "$P/log.kv"`)
	s.wantOutput(`(until test -e "$WORK/done"; do
			printf '1\tvalue\nlarge\t%20000s\n' >> "$P/log.kv"; printf 'roll\nclean\n' > "$P/ctl"
		done) & trap 'touch "$WORK/done"; wait' EXIT
		for i in $(seq 25); do ls -U "$MNT/t/keys" | wc -l; wc -l < "$MNT/t/latest"; wc -c < "$MNT/t/keys/large"; done | sort -u`, "20000\n20001\n")
}

func TestIdleReadersOfATableShareTheMemoryBudget(t *testing.T) {
	s := newSite(t)
	s.withoutRaceDetector()
	s.mount()
	s.sh(`mkdir -p "$P"; printf 'k\t%1000000s\n' >> "$P/log.kv"`)
	for range 600 {
		_, err := open(t, s.mnt+"/t/latest", os.O_RDONLY).Read(make([]byte, 10))
		check(t, err)
	}
	s.wantPeakMemory(200)
}

func TestACopiedPartitionKnowsNoProducer(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	s.sh(`mkdir "$MNT/t/1"`)
	client, err := kgo.NewClient(kgo.SeedBrokers(e.brokers), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic("t"))
	check(t, err)
	defer client.Close()
	for partition := range int32(2) {
		check(t, client.ProduceSync(patiently(t), &kgo.Record{Partition: partition, Value: fmt.Append(nil, "to ", partition)}).FirstErr())
		if partition == 0 {
			s.unmount()
			s.sh(`rm -r "$DATA/t-1"; cp -a "$DATA/t-0" "$DATA/t-1"`)
			s.mount("--listen", e.brokers)
		}
	}
	wantFile(t, s.mnt+"/t/1/log", "to 0\nto 1\n")
}
