package tests

import (
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// These tests run the recipes in docs/recipes.md that manage topics, cursors and keys.

// withoutLines returns a script without the lines that contain a text.
func withoutLines(script, text string) string {
	var kept strings.Builder
	for line := range strings.Lines(script) {
		if !strings.Contains(line, text) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// oldAndNewRecords gives two partitions of the topic $1 a record from 2020, and then one from now.
const oldAndNewRecords = `mkdir -p $MNT/$1/{0,1}
	for n in 0 1; do
		echo '{"value":"old'$n'","timestamp":1600000000000}' >> $MNT/$1/$n/log.jsonl
		echo new$n >> $MNT/$1/$n/log
	done`

func TestRecipeDeletesATopicAndNoOther(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(oldAndNewRecords, "orders")
	s.sh(`cd $MNT; mkdir orders/2; touch orders/0/cursors/billing; echo retention.ms=-1 > orders/config; echo kept >> t/0/log`)

	s.sh(s.recipe("Deleting a topic", 1)[0])
	s.wantOutput(`ls $MNT; cat $P/log; find $DATA -name 'orders*'`, "t\nkept\n")
	s.wantOutput(`cd $MNT; mkdir -p orders/0; cat orders/0/end; ls orders/0/cursors; grep ^retention.ms orders/config`,
		"0\nretention.ms=604800000\n")
}

func TestRecipeEmptiesATopicAndKeepsItsOffsets(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(oldAndNewRecords, "orders")

	s.sh(withoutLines(s.recipe("Deleting a topic", 1)[0], "rmdir"))
	s.wantOutput(`cd $MNT/orders; cat log 0/start 1/start`, "2\n2\n")
}

func TestRecipeDeletesATopicOfACluster(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "jq")
	broker := mounted(t, "--listen", "0")
	broker.sh(oldAndNewRecords, "orders")
	address := strings.TrimSpace(broker.sh(`topicfs status --json $MNT | jq -r .daemon.listen`))
	s := newSite(t)
	s.mount("--brokers", address)

	s.sh(withoutLines(s.recipe("Deleting a topic", 1)[0], `rmdir "$p"`))
	broker.wantOutput(`ls $MNT`, "t\n")
}

func TestRecipeCreatesATopic(t *testing.T) {
	t.Parallel()
	s := mounted(t)

	s.sh(s.recipe("Creating a topic", 1)[0])
	s.wantOutput(`cd $MNT/orders; ls; grep ^retention.ms config`, "0\n1\n2\n3\nconfig\nretention.ms=2592000000\n")
}

func TestRecipeCopiesATopicToANewName(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(oldAndNewRecords, "orders")
	s.sh(`cd $MNT/orders; mkdir 2; echo retention.ms=-1 > config
		echo '{"key":"k","value_base64":"/wo=","headers":[{"key":"h","value":"x"}]}' >> 1/log.jsonl`)

	s.sh(s.recipe("Renaming a topic", 1)[0])
	for _, name := range []string{"config", "0/log.jsonl", "1/log.jsonl", "2/log.jsonl"} {
		wantFile(t, s.mnt+"/sales/"+name, readFile(t, s.mnt+"/orders/"+name))
	}
}

func TestRecipeFreesOnlyTheOldRecords(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(oldAndNewRecords, "access")

	s.sh(s.recipe("Freeing disk space", 1)[0])
	s.wantOutput(`cd $MNT/access; cat 0/log 1/log; grep ^retention.bytes config`, "new0\nnew1\nretention.bytes=1073741824\n")
}

func TestRecipeRewindsAConsumer(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(oldAndNewRecords, "orders")
	const consume = `topicfs consume --cursor billing $MNT/orders | sort`
	s.sh(consume)

	rewind := s.recipe("Rewinding a consumer", 1)[0]
	s.sh(rewind)
	s.wantOutput(consume, "new0\nnew1\n")
	s.sh(strings.ReplaceAll(rewind, "@ts=-1h", "@start"))
	s.wantOutput(consume, "new0\nnew1\nold0\nold1\n")
	s.sh(rewind)
	s.sh(strings.ReplaceAll(rewind, "@ts=-1h", "@end"))
	s.wantOutput(consume, "")
}

func TestRecipeGivesJSONEventsAKey(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "jq")
	s := mounted(t)
	s.sh(`mkdir -p $MNT/orders/{0,1}`)

	s.wantOutput(s.recipe("JSON events", 1)[0], "42\n")
	wantFile(t, s.mnt+"/orders/log.kv", "a1\t"+`{"id":"a1","total":42}`+"\n")
}
