package tools

import (
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// These tests run the recipes in docs/recipes.md that manage topics, cursors and keys.

// oldAndNewRecords gives two partitions of the topic $1 a record from 2020, and then one from now.
const oldAndNewRecords = `mkdir -p $MNT/$1/{0,1}
	for n in 0 1; do
		echo '{"value":"old'$n'","timestamp":1600000000000}' >> $MNT/$1/$n/log.jsonl
		echo new$n >> $MNT/$1/$n/log
	done`

func TestRecipeDeletesATopicAndNoOther(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(oldAndNewRecords, "orders")
	s.Sh(`cd $MNT; mkdir orders/2; touch orders/0/cursors/billing; echo retention.ms=-1 > orders/config; echo kept >> t/0/log`)

	s.Sh(s.Recipe("Deleting a topic", 2)[0])
	s.WantOutput(`ls $MNT; cat $P/log; find $DATA -name 'orders*'`, "t\nkept\n")
	s.WantOutput(`cd $MNT; mkdir -p orders/0; cat orders/0/end; ls orders/0/cursors; grep ^retention.ms orders/config`,
		"0\nretention.ms=604800000\n")
}

func TestRecipeEmptiesATopicAndKeepsItsOffsets(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(oldAndNewRecords, "orders")

	s.Sh(s.Recipe("Deleting a topic", 2)[1])
	s.WantOutput(`cd $MNT/orders; cat log 0/start 1/start`, "2\n2\n")
}

func TestRecipeDeletesATopicOfACluster(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "jq")
	broker := Mounted(t, "--listen", "0")
	broker.Sh(oldAndNewRecords, "orders")
	address := strings.TrimSpace(broker.Sh(`topicfs status --json $MNT | jq -r .daemon.listen`))
	s := NewSite(t)
	s.Mount("--brokers", address)

	s.Sh(s.Recipe("Deleting a topic", 2)[0])
	broker.WantOutput(`ls $MNT`, "t\n")
}

func TestRecipeCreatesATopic(t *testing.T) {
	t.Parallel()
	s := Mounted(t)

	s.Sh(s.Recipe("Creating a topic", 1)[0])
	s.WantOutput(`cd $MNT/orders; ls; grep ^retention.ms config`, "0\n1\n2\n3\nconfig\nretention.ms=2592000000\n")
}

func TestRecipeCopiesATopicToANewName(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(oldAndNewRecords, "orders")
	s.Sh(`cd $MNT/orders; mkdir 2; echo retention.ms=-1 > config
		echo '{"key":"k","value_base64":"/wo=","headers":[{"key":"h","value":"x"}]}' >> 1/log.jsonl`)

	s.Sh(s.Recipe("Renaming a topic", 1)[0])
	for _, name := range []string{"config", "0/log.jsonl", "1/log.jsonl", "2/log.jsonl"} {
		WantFile(t, s.Mnt+"/sales/"+name, ReadFile(t, s.Mnt+"/orders/"+name))
	}
}

func TestRecipeFreesOnlyTheOldRecords(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(oldAndNewRecords, "access")

	s.Sh(s.Recipe("Freeing disk space", 1)[0])
	s.WantOutput(`cd $MNT/access; cat 0/log 1/log; grep ^retention.bytes config`, "new0\nnew1\nretention.bytes=1073741824\n")
}

func TestRecipeRewindsAConsumer(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(oldAndNewRecords, "orders")
	const consume = `topicfs consume --cursor billing $MNT/orders | sort`
	s.Sh(consume)

	rewind := s.Recipe("Rewinding a consumer", 1)[0]
	s.Sh(rewind)
	s.WantOutput(consume, "new0\nnew1\n")
	s.Sh(strings.ReplaceAll(rewind, "ts=-1h", "start"))
	s.WantOutput(consume, "new0\nnew1\nold0\nold1\n")
	s.Sh(rewind)
	s.Sh(strings.ReplaceAll(rewind, "ts=-1h", "end"))
	s.WantOutput(consume, "")
}

func TestRecipeGivesJSONEventsAKey(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "jq")
	s := Mounted(t)
	s.Sh(`mkdir -p $MNT/orders/{0,1}`)

	s.WantOutput(s.Recipe("JSON events", 1)[0], "42\n")
	WantFile(t, s.Mnt+"/orders/log.kv", "a1\t"+`{"id":"a1","total":42}`+"\n")
}
