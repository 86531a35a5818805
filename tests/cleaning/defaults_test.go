package cleaning

import (
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// A test must not set the machine's clock. The daemon notices a step forward by comparing the time
// of day with the uptime, so this test changes the uptime instead, with a time namespace.
func TestAStepOfTheClockDeletesNothing(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "unshare")
	s := NewSite(t)
	s.Sh(`unshare --time --fork --boottime $((30 * 86400)) topicfs mount "$MNT" --data "$DATA"`)
	s.FindDaemon()
	s.Sh(`mkdir -p "$P"; echo "{\"timestamp\":$(date -d '30 days ago' +%s),\"value\":\"kept\"}" >> "$P/log.jsonl"`)
	s.Unmount()
	s.Sh(`touch -d '30 days ago 1 minute ago' "$DATA"/t-0/*.log`)
	s.Mount()
	s.WantOutput(`echo clean > "$P/ctl"; cat "$P/log"`, "kept\n")
	s.Unmount()

	// Without its note of the clock, as after a reboot, the daemon cannot see the step, and the record expires.
	s.Sh(`echo garbled > "$DATA/topicfs.clock"`)
	s.Mount()
	s.WantOutput(`echo clean > "$P/ctl"; cat "$P/log"`, "")
}

func TestKeysDeletedInAnotherPartitionStayDeleted(t *testing.T) {
	t.Parallel()
	s, _ := Listening(t, "--set", "cleanup.policy=compact", "--set", "delete.retention.ms=0")
	s.Sh(`mkdir "$MNT"/t/{1,2}; printf '%s:value\n' a b c d e f | kcat -b $BROKERS -P -t t -K :
		until test "$(date +%s%3N)" -gt "$(tail -n 1 "$MNT/t/log.jsonl" | jq .timestamp)"; do :; done
		printf '%s\t\\N\n' a b c d e f >> "$MNT/t/log.kv"
		for p in "$MNT"/t/?; do printf 'roll\nclean\nclean\n' > $p/ctl; done`)
	if !strings.Contains(ReadFile(t, s.Mnt+"/t/log.kv"), "value") {
		t.Fatal("no value is in another partition than its tombstone")
	}
	s.Unmount()
	s.Mount()
	s.WantOutput(`ls "$MNT/t/keys"; cat "$MNT/t/latest"`, "")
}

func TestTablesOpenBesideCompaction(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "cleanup.policy=compact")
	s.Sh(`seq -f "%.0f	value" 20000 >> "$P/log.kv"; printf 'large\t%20000s\n' >> "$P/log.kv"`)
	s.WantOutput(`(until test -e "$WORK/done"; do
			printf '1\tvalue\nlarge\t%20000s\n' >> "$P/log.kv"; printf 'roll\nclean\n' > "$P/ctl"
		done) & trap 'touch "$WORK/done"; wait' EXIT
		for i in $(seq `+testenv.Scaled("8", "25")+`); do ls -U "$MNT/t/keys" | wc -l; wc -l < "$MNT/t/latest"; wc -c < "$MNT/t/keys/large"; done | sort -u`, "20000\n20001\n")
}
