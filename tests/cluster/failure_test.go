package tests

import (
	"fmt"
	"net/netip"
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
)

func (k *kafka) failProduce(err *kerr.Error, count int) *kfake.FaultHandle {
	return k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: count})
}

func TestClusterFaultsLoseAndRepeatNoLine(t *testing.T) {
	k := kafkaWithTopic(t)
	a, b := k.mounted(), k.mounted()
	followed := b.follow(`cat $P/log.follow`)
	writer, reader := open(t, a.path("log"), appending), open(t, a.path("log"), os.O_RDONLY)
	var acknowledged atomic.Int64
	var stop atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := 0; !stop.Load(); n += 3 {
			if _, err := writer.WriteString(numbered(n, n+3)); err != nil {
				t.Errorf("writing line %d: %v", n, err)
				return
			}
			if info, err := reader.Stat(); err != nil || info.Size() != int64(n+3)*numberedSize {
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
		await(t, "the writer", func() bool { return acknowledged.Load() >= goal && k.repliesToLose.Load() == 0 || isClosed(done) })
	}
	stop.Store(true)
	<-done
	ledger := numbered(0, int(acknowledged.Load()))
	a.wantOutput(kcatReads, ledger)
	wantText(t, "the open file", readRest(t, reader), ledger)
	followed(ledger)
}

func TestClusterWriteThatFailsSaysWhetherItWasStored(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.site()
	k.mount(s, "-F", s.properties("delivery.timeout.ms=1000"))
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
		s.wantFailure(`echo `+c.line+` >> $P/log`, 1, c.errno)
		s.wantReported(c.report)
		fault.Remove()
		s.sh(`echo next >> $P/log`)
	}
	wantFile(t, s.path("log"), "next\nunsure\nnext\nnext\nnext\n")

	// An answer that comes just after the time-out still counts.
	k.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.DropControl()
		k.SleepControl(func() { time.Sleep(1100 * time.Millisecond) })
		return nil, nil, false
	})
	s.wantOutput(`echo slow >> $P/log; cat $P/@5`, "slow\n")
}

func TestClusterFetchMayCutItsLastBatch(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	cuts := []int{1, 11, 12, 17, 60, 61, 100}
	whole := k.mounted()
	whole.sh(`for i in $(seq 0 $1); do printf '%0100d\n' $i >> $P/log; done`, fmt.Sprint(len(cuts)))
	var batches []record.Batch
	for raw := []byte(readFile(t, whole.path("log.batches"))); len(raw) > 0; {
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
	wantFile(t, s.path("log.batches"), readFile(t, whole.path("log.batches")))
	wantFile(t, s.mnt+"/.errors", "")
	if served.Load() < int64(len(cuts)) {
		t.Errorf("only %d fetches were cut", served.Load())
	}
}

func TestClusterOpenWaitsInterruptiblyAndIsNeverShort(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.wantOutput(`echo a >> $P/log; cat $P/log`, "a\n")
	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.ReplicaNotAvailable, Count: -1})
	await(t, "a failed fetch", func() bool { return fault.Hits() > 0 })
	k.produce("b\n")
	s.wantOutput(`timeout 0.3 cat $P/log || echo $?`, "124\n")
	waiting := s.follow(`cat $P/log`)
	fault.Remove()
	waiting("a\nb\n")

	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	await(t, "the refusal", s.isStale)
	k.produce("c\n")
	s.wantFailure(`cat $P/log`, 1, "Permission denied")
}

func TestClusterOutageIsServedFromTheReplica(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(1, "unread"))
	s := k.site()
	flags := []string{"-F", s.properties("message.timeout.ms=1000")}
	k.mount(s, flags...)
	k.produce("a\n")
	want := "a\n"
	wantFile(t, s.path("log"), want)
	for _, restart := range []bool{false, true} {
		k.setAway(true)
		if restart {
			s.endDaemon(syscall.SIGKILL)
			k.mount(s, flags...)
		}
		wantFile(t, s.path("log"), want)
		followed := s.follow(`cat $P/log.follow`)
		if !s.isStale() {
			t.Error("stats does not say that the replica is stale")
		}
		s.wantReported("stale")
		s.wantFailure(`topicfs status $MNT`, 1, "stale: ")
		if !restart {
			s.wantFailure(`cat $MNT/unread/0/log`, 1, "Input/output")
			s.wantFailure(`echo lost >> $P/log`, 1, "Input/output")
			s.wantReported("it was not stored")
		}
		followed(want)

		k.setAway(false)
		k.produce("b\n")
		want += "b\n"
		followed(want)
		await(t, "fresh stats", func() bool { return !s.isStale() })
		want += "c\n"
		s.wantOutput(`echo c >> $P/log; cat $P/log`, want)
	}
}

func TestClusterThatFallsSilentIsAnOutageToo(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.wantOutput(`echo a >> $P/log; cat $P/log`, "a\n")
	k.silent.Store(true)
	wantFile(t, s.path("log"), "a\n")
	s.wantFailure(`topicfs status $MNT`, 1, "stale: ")
	k.silent.Store(false)
	k.setAway(false)
	s.wantOutput(`echo b >> $P/log; cat $P/log`, "a\nb\n")
}

func TestClusterWriteThatWaitsDoesNotHoldTheDaemon(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	for _, text := range []string{"whole\n", "unfinished"} {
		s := k.site()
		k.mount(s, "-F", s.properties("message.timeout.ms=0"))
		fault := k.failProduce(kerr.NotEnoughReplicas, -1)
		writer := s.command(`printf %s "$1" >> $P/log`, text)
		check(t, writer.Start())
		await(t, "a second attempt", func() bool { return fault.Hits() > 1 })
		s.sh(`cat $P/log $P/stats $MNT/.errors; topicfs unmount --force $MNT`)
		s.endDaemon(0)
		if err := writer.Wait(); text == "unfinished" { // its writer has gone, so only the log can tell
			s.sh(`grep 'it was not stored\|outcome is unknown' $DATA/topicfs.out`)
		} else if err == nil {
			t.Error("the write succeeded")
		}
		fault.Remove()
	}
}

func TestClusterReplicaThatMissedTombstonesIsRebuilt(t *testing.T) {
	t.Parallel()
	k := startKafka(t)
	check(t, k.CreateTopic("t", 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "0"}))
	s := k.mounted()
	s.wantOutput(`printf 'gone\t1\n' >> $P/log.kv; cat $P/log`, "1\n")
	s.unmount()
	s.sh(`echo gone: | ` + kcatWrites + `-K: -Z; echo kept:2 | ` + kcatWrites + `-K:`)
	await(t, "the tombstone's removal", func() bool { k.Compact(); return s.sh(kcatReads) == "2\n" })
	k.mount(s)
	wantFile(t, s.path("log.kv"), "kept\t2\n")
}

func TestClusterTopicThatIsMadeAgainIsRebuilt(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	recreate := func(lines string) {
		check(t, k.DeleteTopic("t"))
		check(t, k.CreateTopic("t", 1, nil))
		k.produce(lines)
	}
	k.produce("old\n")
	reader, writer := open(t, s.path("log"), os.O_RDONLY), open(t, s.path("log"), appending)
	recreate("new\nlonger\n")
	wantFile(t, s.path("log"), "new\nlonger\n")
	_, err := reader.Read(make([]byte, 10))
	wantErrno(t, "reading the old topic", err, syscall.ESTALE)
	_, err = writeOnce(writer, "astray\n")
	wantErrno(t, "writing the old topic", err, syscall.ESTALE)
	_, _ = reader.Close(), writer.Close()

	s.unmount()
	recreate("while\nit was\naway\n")
	k.mount(s)
	wantFile(t, s.path("log"), "while\nit was\naway\n")
}

// The brokers go back to a copy of their data, as after an unclean election.
func TestClusterPartitionThatIsTruncatedIsRebuilt(t *testing.T) {
	for name, since := range map[string]string{"shorter": "", "longer": "x\ny\nz\n"} {
		t.Run(name, func(t *testing.T) {
			data, backup := t.TempDir(), t.TempDir()
			k := kafkaWithTopic(t, kfake.DataDir(data))
			k.produce("kept\n")
			k.stop()
			check(t, os.CopyFS(backup, os.DirFS(data)))
			successor := startKafka(t, kfake.DataDir(backup))
			successor.moveLeader()
			successor.produce(since)
			successor.stop()

			k.start(kfake.DataDir(data))
			s := k.mounted()
			s.sh(`echo lost >> $P/log`)
			reader := open(t, s.path("log"), os.O_RDONLY)
			k.stop()
			k.start(kfake.DataDir(backup))
			await(t, "the rebuilding", func() bool { return strings.Contains(readFile(t, s.mnt+"/.errors"), "being rebuilt") })
			wantFile(t, s.path("log"), "kept\n"+since)
			_, err := reader.Read(make([]byte, 10))
			wantErrno(t, "reading the old replica", err, syscall.ESTALE)
			s.wantOutput(`echo next >> $P/log; cat $P/log`, "kept\n"+since+"next\n")
		})
	}
}

func TestClusterBrokerThatDeniesATopicCostsNoOpenFile(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	writer := open(t, s.path("log"), appending)
	defer writer.Close()
	var denied atomic.Bool
	k.ControlKey(int16(kmsg.Metadata), func(r kmsg.Request) (kmsg.Response, error, bool) {
		denied.Store(true)
		response := r.ResponseKind().(*kmsg.MetadataResponse)
		response.ClusterID = new(strings.TrimSpace(readFile(t, s.data+"/topicfs.replica")))
		response.Topics = []kmsg.MetadataResponseTopic{{Topic: new("t"), ErrorCode: kerr.UnknownTopicOrPartition.Code}}
		for id, address := range k.ListenAddrs() {
			at := netip.MustParseAddrPort(address)
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(id), Host: at.Addr().String(), Port: int32(at.Port())})
		}
		return response, nil, true
	})
	wantFile(t, s.path("log"), "")
	if !denied.Load() {
		t.Fatal("the open asked for no metadata, so the topic was not denied")
	}
	_, err := writeOnce(writer, "kept\n")
	check(t, err)
	wantFile(t, s.path("log"), "kept\n")
}

func TestClusterModesOutliveARebuiltReplica(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	s.sh(`chmod 750 "$P"; echo a >> "$P/log"; chmod 600 "$P/log"`)
	s.unmount()
	k.mount(s, "--replica-bytes", "1MiB")
	s.wantOutput(`cat "$P/log"; stat -c %a "$P" "$P/log"`, "a\n750\n600\n")
}

// A caller answers a short write by writing the rest, which the cluster may have already.
func TestClusterWriteThatIsPartlyUnknownFailsItsFile(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.site()
	k.mount(s, "-F", s.properties("delivery.timeout.ms=300"))
	var seen atomic.Int64
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: -1, When: func(r kmsg.Request) bool {
		batch := record.Batch(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records)
		seen.CompareAndSwap(0, batch.Producer().ID+1)
		return batch.Producer().ID+1 == seen.Load() && strings.Contains(string(batch), "second")
	}})
	s.sh(`echo max.message.bytes=1000 > $MNT/t/config; printf '%0900d\n%0900d second\n' 1 2 > lines`)
	s.wantFailure(`cat lines >> $P/log`, 1, "Input/output")
	s.wantOutput(`cat $P/end`, "2\n")
}
