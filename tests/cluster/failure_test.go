package cluster

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/record"
	. "topicfs/tests/harness"
)

func (k *kafka) failProduce(err *kerr.Error, count int) *kfake.FaultHandle {
	return k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: count})
}

func TestClusterFaultsLoseAndRepeatNoLine(t *testing.T) {
	k := kafkaWithTopic(t)
	a, b := k.mounted(), k.mounted()
	followed := b.Follow(`cat $P/log.follow`)
	writer, reader := Open(t, a.Path("log"), Appending), Open(t, a.Path("log"), os.O_RDONLY)
	var acknowledged atomic.Int64
	var stop atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := 0; !stop.Load(); n += 3 {
			if _, err := writer.WriteString(Numbered(n, n+3)); err != nil {
				t.Errorf("writing line %d: %v", n, err)
				return
			}
			if info, err := reader.Stat(); err != nil || info.Size() != int64(n+3)*NumberedSize {
				t.Errorf("the writer cannot read line %d: %v", n, err)
			}
			acknowledged.Add(3)
		}
	}()
	defer func() { stop.Store(true); <-done }()
	faults := []func(){
		k.moveLeader,
		func() { k.setAway(false) },
		func() { k.repliesToLose.Store(2) },
		func() { k.repliesToLose.Store(1); k.moveLeader() },
		func() { k.failProduce(kerr.RequestTimedOut, 1) },
		func() { k.failProduce(kerr.NotEnoughReplicasAfterAppend, 1); k.moveLeader() },
		func() { k.failProduce(kerr.NotEnoughReplicas, 1) },
		func() { k.failProduce(kerr.UnknownProducerID, 1) },
	}
	for round := range 2 * len(faults) {
		faults[round%len(faults)]()
		goal := acknowledged.Load() + 9
		Await(t, "the writer", func() bool { return acknowledged.Load() >= goal && k.repliesToLose.Load() == 0 || IsClosed(done) })
	}
	stop.Store(true)
	<-done
	ledger := Numbered(0, int(acknowledged.Load()))
	a.WantOutput(kcatReads, ledger)
	WantText(t, "the open file", ReadRest(t, reader), ledger)
	followed(ledger)
}

func TestClusterWriteThatFailsSaysWhetherItWasStored(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.site()
	k.mount(s, "-F", s.Properties("delivery.timeout.ms=1000"))
	for _, c := range []struct {
		err                 *kerr.Error
		line, errno, report string
	}{
		{kerr.NotEnoughReplicas, "lost", "Input/output", "it was not stored; the cluster did not take it within 1s"},
		{kerr.RequestTimedOut, "unsure", "Input/output", "the outcome is unknown"},
		{kerr.TopicAuthorizationFailed, "denied", "Permission denied", "TOPIC_AUTHORIZATION_FAILED"},
		{kerr.MessageTooLarge, "large", "too long", "MESSAGE_TOO_LARGE"},
	} {
		fault := k.failProduce(c.err, -1)
		s.WantFailure(`echo `+c.line+` >> $P/log`, 1, c.errno)
		s.WantReported(c.report)
		fault.Remove()
		s.Sh(`echo next >> $P/log`)
	}
	WantFile(t, s.Path("log"), "next\nunsure\nnext\nnext\nnext\n")

	// An answer that comes just after the time-out still counts.
	k.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.DropControl()
		k.SleepControl(func() { time.Sleep(1100 * time.Millisecond) })
		return nil, nil, false
	})
	s.WantOutput(`echo slow >> $P/log; cat $P/@5`, "slow\n")
}

func TestClusterFetchMayCutItsLastBatch(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	cuts := []int{1, 11, 12, 17, 60, 61, 100}
	whole := k.mounted()
	whole.Sh(`for i in $(seq 0 $1); do printf '%0100d\n' $i >> $P/log; done`, fmt.Sprint(len(cuts)))
	var batches []record.Batch
	for raw := []byte(ReadFile(t, whole.Path("log.batches"))); len(raw) > 0; {
		batch, _ := record.Split(raw)
		batches, raw = append(batches, batch), raw[len(batch):]
	}
	var served atomic.Int64
	k.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		topic := r.(*kmsg.FetchRequest).Topics[0]
		offset := int(topic.Partitions[0].FetchOffset)
		if offset >= len(cuts) {
			return nil, nil, false
		}
		served.Add(1)
		answer := kmsg.NewFetchResponseTopicPartition()
		answer.HighWatermark, answer.LogStartOffset = int64(len(batches)), 0
		answer.RecordBatches = []byte(string(batches[offset]) + string(batches[offset+1][:cuts[offset]]))
		response := r.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{answer}}}
		return response, nil, true
	})
	s := k.mounted()
	WantFile(t, s.Path("log.batches"), ReadFile(t, whole.Path("log.batches")))
	WantFile(t, s.Mnt+"/.errors", "")
	if served.Load() < int64(len(cuts)) {
		t.Errorf("only %d fetches were cut", served.Load())
	}
}

func TestClusterOpenWaitsInterruptiblyAndIsNeverShort(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.WantOutput(`echo a >> $P/log; cat $P/log`, "a\n")
	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.ReplicaNotAvailable, Count: -1})
	Await(t, "a failed fetch", func() bool { return fault.Hits() > 0 })
	k.produce("b\n")
	s.WantOutput(`timeout 0.3 cat $P/log || echo $?`, "124\n")
	waiting := s.Follow(`cat $P/log`)
	fault.Remove()
	waiting("a\nb\n")

	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	Await(t, "the refusal", func() bool { return isStale(s) })
	k.produce("c\n")
	s.WantFailure(`cat $P/log`, 1, "Permission denied")
}

func TestClusterOutageIsServedFromTheReplica(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(1, "unread"))
	s := k.site()
	flags := []string{"-F", s.Properties("message.timeout.ms=1000")}
	k.mount(s, flags...)
	k.produce("a\n")
	want := "a\n"
	WantFile(t, s.Path("log"), want)
	for _, restart := range []bool{false, true} {
		k.setAway(true)
		if restart {
			s.EndDaemon(syscall.SIGKILL)
			k.mount(s, flags...)
		}
		WantFile(t, s.Path("log"), want)
		followed := s.Follow(`cat $P/log.follow`)
		if !isStale(s) {
			t.Error("stats does not say that the replica is stale")
		}
		s.WantReported("stale")
		s.WantFailure(`topicfs status $MNT`, 1, "stale: ")
		if !restart {
			s.WantFailure(`cat $MNT/unread/0/log`, 1, "Input/output")
			s.WantFailure(`echo lost >> $P/log`, 1, "Input/output")
			s.WantReported("it was not stored")
		}
		followed(want)

		k.setAway(false)
		k.produce("b\n")
		want += "b\n"
		followed(want)
		Await(t, "fresh stats", func() bool { return !isStale(s) })
		want += "c\n"
		s.WantOutput(`echo c >> $P/log; cat $P/log`, want)
	}
}

func TestClusterThatFallsSilentIsAnOutageToo(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.WantOutput(`echo a >> $P/log; cat $P/log`, "a\n")
	k.silent.Store(true)
	WantFile(t, s.Path("log"), "a\n")
	s.WantFailure(`topicfs status $MNT`, 1, "stale: ")
	k.silent.Store(false)
	k.setAway(false)
	s.WantOutput(`echo b >> $P/log; cat $P/log`, "a\nb\n")
}

func TestClusterWriteThatWaitsDoesNotHoldTheDaemon(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"whole\n", "unfinished"} {
		t.Run(strings.TrimSpace(text), func(t *testing.T) {
			t.Parallel() // Each case waits several seconds for the daemon to give up.
			k := kafkaWithTopic(t)
			s := k.site()
			k.mount(s, "-F", s.Properties("message.timeout.ms=0"))
			fault := k.failProduce(kerr.NotEnoughReplicas, -1)
			writer := s.Command(`printf %s "$1" >> $P/log`, text)
			Check(t, writer.Start())
			Await(t, "a second attempt", func() bool { return fault.Hits() > 1 })
			s.Sh(`cat $P/log $P/stats $MNT/.errors; topicfs unmount --force $MNT`)
			s.EndDaemon(0)
			if err := writer.Wait(); text == "unfinished" { // This writer has exited already, so only the daemon's log can report the failure.
				s.Sh(`grep 'it was not stored\|outcome is unknown' $DATA/topicfs.out`)
			} else if err == nil {
				t.Error("the write succeeded")
			}
		})
	}
}

func TestClusterReplicaThatMissedTombstonesIsRebuilt(t *testing.T) {
	t.Parallel()
	k := startKafka(t)
	Check(t, k.CreateTopic("t", 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "0"}))
	s := k.mounted()
	s.WantOutput(`printf 'gone\t1\n' >> $P/log.kv; cat $P/log`, "1\n")
	s.Unmount()
	s.Sh(`echo gone: | ` + kcatWrites + `-K: -Z; echo kept:2 | ` + kcatWrites + `-K:`)
	Await(t, "the tombstone's removal", func() bool { k.Compact(); return s.Sh(kcatReads) == "2\n" })
	k.mount(s)
	WantFile(t, s.Path("log.kv"), "kept\t2\n")
}

func TestClusterTopicThatIsMadeAgainIsRebuilt(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	recreate := func(lines string) {
		Check(t, k.DeleteTopic("t"))
		Check(t, k.CreateTopic("t", 1, nil))
		k.produce(lines)
	}
	k.produce("old\n")
	reader, writer := Open(t, s.Path("log"), os.O_RDONLY), Open(t, s.Path("log"), Appending)
	recreate("new\nlonger\n")
	WantFile(t, s.Path("log"), "new\nlonger\n")
	_, err := reader.Read(make([]byte, 10))
	WantErrno(t, "reading the old topic", err, syscall.ESTALE)
	_, err = WriteOnce(writer, "astray\n")
	WantErrno(t, "writing the old topic", err, syscall.ESTALE)
	_, _ = reader.Close(), writer.Close()

	s.Unmount()
	recreate("while\nit was\naway\n")
	k.mount(s)
	WantFile(t, s.Path("log"), "while\nit was\naway\n")
}

// The brokers go back to a copy of their data, as after an unclean election.
func TestClusterPartitionThatIsTruncatedIsRebuilt(t *testing.T) {
	t.Parallel()
	for name, since := range map[string]string{"shorter": "", "longer": "x\ny\nz\n"} {
		t.Run(name, func(t *testing.T) {
			data, backup := t.TempDir(), t.TempDir()
			k := kafkaWithTopic(t, kfake.DataDir(data))
			k.produce("kept\n")
			k.stop()
			Check(t, os.CopyFS(backup, os.DirFS(data)))
			successor := startKafka(t, kfake.DataDir(backup))
			successor.moveLeader()
			successor.produce(since)
			successor.stop()

			k.start(kfake.DataDir(data))
			s := k.mounted()
			s.Sh(`echo lost >> $P/log`)
			reader := Open(t, s.Path("log"), os.O_RDONLY)
			k.stop()
			k.start(kfake.DataDir(backup))
			Await(t, "the rebuilding", func() bool { return strings.Contains(ReadFile(t, s.Mnt+"/.errors"), "being rebuilt") })
			WantFile(t, s.Path("log"), "kept\n"+since)
			_, err := reader.Read(make([]byte, 10))
			WantErrno(t, "reading the old replica", err, syscall.ESTALE)
			s.WantOutput(`echo next >> $P/log; cat $P/log`, "kept\n"+since+"next\n")
		})
	}
}

// denyTopicOnce has the next answer to Metadata say that topic t does not exist, as a broker that lags would.
// The result says whether that answer has been given.
func (k *kafka) denyTopicOnce() *atomic.Bool {
	// The rest of the answer is true. If a broker's rack differed, the client would drop its requests to it.
	response := k.metadata()
	response.Topics = []kmsg.MetadataResponseTopic{{Topic: new("t"), ErrorCode: kerr.UnknownTopicOrPartition.Code}}
	denied := new(atomic.Bool)
	k.ControlKey(int16(kmsg.Metadata), func(r kmsg.Request) (kmsg.Response, error, bool) {
		denied.Store(true)
		response.Version = r.GetVersion()
		return response, nil, true
	})
	return denied
}

func TestClusterBrokerThatDeniesATopicCostsNoOpenFile(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	writer := Open(t, s.Path("log"), Appending)
	defer writer.Close()
	denied := k.denyTopicOnce()
	WantFile(t, s.Path("log"), "")
	if !denied.Load() {
		t.Fatal("the open asked for no metadata, so the topic was not denied")
	}
	_, err := WriteOnce(writer, "kept\n")
	Check(t, err)
	WantFile(t, s.Path("log"), "kept\n")
}

// The daemon asks the leader before it believes a denial. Here the caller is gone before the leader answers.
func TestClusterDenialIsNotBelievedBecauseACallerGaveUp(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	writer := Open(t, s.Path("log"), Appending)
	denied := k.denyTopicOnce()
	leaderAsked := make(chan struct{})
	callerGone := make(chan struct{})
	k.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
		if denied.Load() && !IsClosed(leaderAsked) {
			close(leaderAsked)
			k.SleepControl(func() { <-callerGone })
		}
		return nil, nil, false
	})
	caller := s.Command(`exec cat $P/log`)
	Check(t, caller.Start())
	Await(t, "the question to the leader", func() bool { return IsClosed(leaderAsked) })
	Check(t, caller.Process.Kill())
	_ = caller.Wait()
	close(callerGone)

	Write(t, writer, "kept\n")
	WantFile(t, s.Path("log"), "kept\n")
}

func TestClusterModesOutliveARebuiltReplica(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.Sh(`chmod 750 "$P"; echo a >> "$P/log"; chmod 600 "$P/log"`)
	s.Unmount()
	k.mount(s, "--replica-bytes", "1MiB")
	s.WantOutput(`cat "$P/log"; stat -c %a "$P" "$P/log"`, "a\n750\n600\n")
}

// A short write would make the caller write the rest again, and the cluster may have stored that already.
func TestClusterWriteThatIsPartlyUnknownFailsItsFile(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.site()
	k.mount(s, "-F", s.Properties("delivery.timeout.ms=300"))
	var seen atomic.Int64
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: -1, When: func(r kmsg.Request) bool {
		batch := record.Batch(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records)
		seen.CompareAndSwap(0, batch.Producer().ID+1)
		return batch.Producer().ID+1 == seen.Load() && strings.Contains(string(batch), "second")
	}})
	s.Sh(`echo max.message.bytes=1000 > $MNT/t/config; printf '%0900d\n%0900d second\n' 1 2 > lines`)
	s.WantFailure(`cat lines >> $P/log`, 1, "Input/output")
	s.WantOutput(`cat $P/end`, "2\n")
}
