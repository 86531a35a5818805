package clients

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/tests/clients/driver"
	. "topicfs/tests/harness"
)

func TestTransactions(t *testing.T) {
	t.Parallel()
	java := driver.Java.With("isolation.level=read_committed")
	for _, client := range []driver.Client{
		driver.KafkaJS, driver.Confluent, driver.Confluent.With("group.protocol=consumer"), java, java.With("group.protocol=consumer"),
	} {
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			newScene(t, StartBroker(t), client).transactions()
		})
	}
}

// transactions has the client write to a topic that its own consumer reads, and move that group's offset in another.
func (s scene) transactions() {
	s.witness.Create("in", 1)
	s.witness.Create("out", 1)
	s.client.AllowRepeats() // A kill can take the consumer's own last commit.
	s.client.Do("join", "g", "out")
	s.client.WantConsumed(s.witness.Produce(0, "out/plain/first"))
	begin := func(label, offset string) {
		s.client.Do("begin", "out/"+label+"/1", "out/"+label+"/2")
		s.client.Do("forward", "g", "in", offset)
	}
	wantCommitted := func(offset int64, records ...string) {
		s.Helper()
		s.wantWords("the commit", s.client.Do("commit"), "committed")
		s.client.WantConsumed(records)
		s.wantForwarded(offset)
	}

	begin("aborted", "1")
	s.client.Do("abort")
	begin("committed", "2")
	wantCommitted(2, "out/0/4/committed/1", "out/0/5/committed/2")

	begin("reloaded", "3")
	s.broker.Reload()
	wantCommitted(3, "out/0/7/reloaded/1", "out/0/8/reloaded/2")
	if *Control {
		return // Kafka has no worker, and its open transactions outlast a kill.
	}

	begin("crashed", "4")
	s.broker.KillWorker()
	wantCommitted(4, "out/0/10/crashed/1", "out/0/11/crashed/2")

	begin("killed", "5")
	s.broker.Kill()
	s.broker.Start()
	s.wantWords("the commit after a kill", s.client.Do("commit"), "refused")
	s.wantForwarded(4)
	s.client.Do("begin", "out/last/1")
	wantCommitted(4, "out/0/16/last/1")
}

func (s scene) wantForwarded(want int64) {
	s.Helper()
	Await(s, "a stable offset", func() bool {
		offsets, err := s.witness.FetchOffsets(kadm.RequireStable(s.Context()), "g")
		if err != nil || offsets.Error() != nil {
			return false
		}
		if got := offsets["in"][0].At; got != want {
			s.Fatalf("the group is at %d, want %d", got, want)
		}
		return true
	})
}
