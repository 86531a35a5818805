package cleaning

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "topicfs/tests/harness"
)

// openTransaction has a Kafka client write a value to t/0, and leave its transaction open.
func openTransaction(t *testing.T, listener Endpoint, id, value string) *kgo.Client {
	client := listener.Client(t, kgo.TransactionalID(id), kgo.TransactionTimeout(time.Minute), kgo.DefaultProduceTopic("t"))
	Check(t, client.BeginTransaction())
	Check(t, client.ProduceSync(Patiently(t), kgo.StringRecord(value)).FirstErr())
	return client
}

func TestFullDiskLeavesNoTransactionUndecided(t *testing.T) {
	s := onSmallDisk(t)
	s.Unmount()
	s.Mount("--listen", "127.0.0.1:0")
	listener := s.FindListener()
	// The first value fills the segment's block, so that the markers need another.
	committing := openTransaction(t, listener, "commits", Numbered(0, 38)+"committed")
	aborting := openTransaction(t, listener, "aborts", "aborted")
	openTransaction(t, listener, "is abandoned", "abandoned")
	s.Sh(`echo plain >> $P/log; ` + fillDisk)
	Check(t, committing.EndTransaction(Patiently(t), kgo.TryCommit))
	Check(t, aborting.EndTransaction(Patiently(t), kgo.TryAbort))
	s.KillWorker()
	s.Control("abort-transactions")
	WantFile(t, s.Path("log"), Numbered(0, 38)+"committed\nplain\n")
}

func TestStatusAndMetricsShowWhoHoldsAPartitionBack(t *testing.T) {
	s, listener := Listening(t)
	s.Sh(`mkdir -p $P; echo before >> $P/log`)
	client := openTransaction(t, listener, "billing\x1b[2J", "within")
	s.WantOutput(`echo plain >> $P/log; cat $P/log`, "before\n")
	s.WantOutput(`topicfs status $MNT | tail -n 1 | cut -d , -f 1`, "t/0: held back at offset 1 by transaction \"billing\\x1b[2J\"\n")
	s.WantOutput(`jq -c '.transactions[] | [.name, .first]' $P/stats; grep -c '^topicfs_transaction_held_records{.*billing.* 2$' $MNT/.metrics`,
		"[\"billing\\u001b[2J\",1]\n1\n")
	s.WantOutput(`echo abort-transactions > $MNT/t/ctl; cat $P/log; topicfs status $MNT | wc -l`, "before\nplain\n2\n")
	if client.EndTransaction(Patiently(t), kgo.TryCommit) == nil {
		t.Error("the client has committed a transaction that was aborted")
	}
}
