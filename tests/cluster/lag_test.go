package cluster

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// These tests stage what a real cluster does only now and then: brokers that lag, stall or lose records.

// answer has the brokers answer requests of a kind with what reply returns, unless that is nil.
func (k *kafka) answer(key kmsg.Key, reply func(kmsg.Request) kmsg.Response) {
	k.ControlKey(int16(key), func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		response := reply(r)
		return response, nil, response != nil
	})
}

// metadata returns the brokers' true answer about topic t.
func (k *kafka) metadata() *kmsg.MetadataResponse {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: new("t")}}
	response, err := request.RequestWith(context.Background(), k.client())
	Check(k.t, err)
	return response
}

func TestClusterThatIsReachableNeverGivesAShortRead(t *testing.T) {
	t.Parallel()
	for _, c := range []kfake.Fault{
		{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.ReplicaNotAvailable},
		{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.UnknownTopicID},
		{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.OffsetNotAvailable},
	} {
		k := kafkaWithTopic(t)
		s := k.site()
		k.mount(s, "-F", s.Properties("default.api.timeout.ms=300"))
		s.WantOutput(`echo a >> $P/log; cat $P/log`, "a\n")
		c.Count = -1
		fault := k.Fault(c)
		Await(t, "a refusal", func() bool { return fault.Hits() > 0 || c.Keys[0] != kmsg.Fetch })
		k.produce("b\n")
		s.WantFailure(`cat $P/log`, 1, "Input/output")
		s.WantReported(c.Err.Message)
		fault.Remove()
		Await(t, "the recovery", func() bool { return s.Sh(`cat $P/log || true`) == "a\nb\n" })
	}
}

func TestClusterWithZeroTopicIDsIsAskedByName(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	k.produce("a\n")
	metadata := k.metadata()
	metadata.Topics[0].TopicID = [16]byte{}
	k.answer(kmsg.Metadata, func(r kmsg.Request) kmsg.Response {
		response := *metadata
		response.Version = r.GetVersion()
		return &response
	})
	k.mounted().WantOutput(`cat $P/log; echo b >> $P/log; echo 1 > $P/cursors/g; ls $P/cursors; topicfs consume --cursor g $P; cat $P/cursors/g`, "a\ng\nb\n2\n")
}

// The brokers go back to a copy of their data, under the same leader and epoch.
func TestClusterLeaderThatLostItsTailInTheSameEpochIsNoticed(t *testing.T) {
	t.Parallel()
	for name, batches := range map[string][]string{"as long": {"x\ny\n"}, "longer": {"x\ny\n", "z\n"}, "straddling": {"x\ny\nz\n"}} {
		for _, remount := range []bool{false, true} {
			data, backup := t.TempDir(), t.TempDir()
			k := kafkaWithTopic(t, kfake.DataDir(data))
			k.produce("kept\n")
			k.stop()
			Check(t, os.CopyFS(backup, os.DirFS(data)))
			successor := startKafka(t, kfake.DataDir(backup))
			for _, batch := range batches {
				successor.produce(batch)
			}
			successor.stop()

			k.start(kfake.DataDir(data))
			s := k.mounted()
			s.Sh(`printf 'lost\nlost\n' | cat >> $P/log`)
			if remount {
				s.Unmount()
			}
			k.stop()
			k.start(kfake.DataDir(backup))
			if remount {
				k.mount(s)
			}
			Await(t, "the cluster", func() bool { return !isStale(s) })
			WantText(t, name, s.Sh(`cat $P/log`), "kept\n"+strings.Join(batches, ""))
			s.WantReported("being rebuilt")
		}
	}
}

func TestClusterCursorWaitsForItsCoordinator(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.CoordinatorNotAvailable, Count: 12})
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorLoadInProgress, Count: 6})
	s.WantOutput(`touch $P/cursors/g; cat $P/cursors/g`, "0\n")
}

func TestClusterShowsOurOwnChangesThoughBrokersLag(t *testing.T) {
	t.Parallel()
	k := startKafka(t)
	before, s := k.metadata(), k.mounted()
	// Two brokers hear of each change only after they have been asked a few times.
	var lag [brokerCount]atomic.Int64
	lagging := func() bool { return lag[k.CurrentNode()].Add(-1) >= 0 }
	for _, key := range []kmsg.Key{kmsg.CreateTopics, kmsg.IncrementalAlterConfigs} {
		k.answer(key, func(kmsg.Request) kmsg.Response { lag[1].Store(6); lag[2].Store(9); return nil })
	}
	var made atomic.Bool
	k.answer(kmsg.Metadata, func(r kmsg.Request) kmsg.Response {
		if made.Load() || !lagging() {
			return nil
		}
		response := *before
		response.Version = r.GetVersion()
		return &response
	})
	s.WantOutput(`mkdir -p $P; for i in 1 2 3 4 5 6; do echo $i >> $P/log; done; cat $P/end $MNT/.errors`, "6\n")
	made.Store(true)
	k.answer(kmsg.DescribeConfigs, func(r kmsg.Request) kmsg.Response {
		if !lagging() {
			return nil
		}
		response := r.ResponseKind().(*kmsg.DescribeConfigsResponse)
		response.Resources = []kmsg.DescribeConfigsResponseResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}}
		return response
	})
	s.WantOutput(`echo retention.ms=1d > $MNT/t/config; for i in 1 2 3 4 5 6; do grep ^retention.ms $MNT/t/config; done`, strings.Repeat("retention.ms=86400000\n", 6))
}

func TestClusterIsReachableWhileAnyBrokerAnswers(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	k.produce("a\n")
	silent := (k.LeaderFor("t", 0) + 1) % brokerCount
	k.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		if k.CurrentNode() == silent {
			k.SleepControl(func() { <-t.Context().Done() })
		}
		return nil, nil, false
	})
	s.WantOutput(`for i in 1 2 3 4; do cat $P/log; done; cat $MNT/.errors`, "a\na\na\na\n")
}

func TestClusterConsumeSaysWhenItMakesACursorAndFailsFirstOnALiveGroup(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t, kfake.SeedTopics(2, "u"))
	s := k.mounted()
	s.Sh(`seq 3 | tee -a $P/log $MNT/u/{0,1}/log`)
	for _, dir := range []string{"$P", "$MNT/u"} {
		said := s.Sh(`topicfs consume --cursor g ` + dir + ` 2>&1 > /dev/null`)
		if !strings.Contains(said, "cursors/g did not exist, so it starts at offset 0") || !strings.Contains(said, "expire") {
			t.Errorf("consume %s said %q", dir, said)
		}
		s.WantOutput(`topicfs consume --cursor g `+dir+` 2>&1; echo 1 > $P/cursors/g; echo 3 > $P/cursors/g`, "")
	}
	s.Follow(`topicfs consume --follow --cursor g $MNT/u`)
	_, err := k.WaitGroupStable(t.Context(), "g", 1)
	Check(t, err)
	s.WantFailure(`echo 4 >> $P/log; topicfs consume --cursor g $P -- touch ran`, 1, "busy")
	if entries, _ := os.ReadDir(s.Dir); slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "ran" }) {
		t.Error("the command was run")
	}
}

// The brokers refuse fetches, so the replica cannot get what is written.
func TestClusterFileThatIsOpenNeverEndsBeforeOurOwnWrite(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.site()
	k.mount(s, "-F", s.Properties("default.api.timeout.ms=300"))
	s.WantOutput(`echo a >> $P/log; cat $P/log`, "a\n")
	reader, writer := Open(t, s.Path("log"), os.O_RDONLY), Open(t, s.Path("log"), Appending)
	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.ReplicaNotAvailable, Count: -1})
	Await(t, "a refusal", func() bool { return fault.Hits() > 0 })
	Write(t, writer, "b\n")
	record := make([]byte, 2)
	for _, restart := range []func(){func() {}, s.KillWorker} {
		restart()
		if _, err := reader.ReadAt(record, 2); !errors.Is(err, syscall.EIO) {
			t.Errorf("reading what the replica lacks gave %v", err)
		}
		_, err := reader.ReadAt(record, 0)
		_, statErr := reader.Stat()
		Check(t, errors.Join(err, statErr))
	}
	fault.Remove()
	Await(t, "the record", func() bool { _, err := reader.ReadAt(record, 2); return err == nil && string(record) == "b\n" })
}

func TestClusterTouchDoesNotRewindACursorThatWasMadeMeanwhile(t *testing.T) {
	t.Parallel()
	for _, script := range []string{`touch $P/cursors/g`, `touch $MNT/t/cursors/g`, `! echo junk > $P/cursors/g`} {
		k := kafkaWithTopic(t)
		k.produce("a\nb\n")
		late := k.mounted()
		// The late host has found no cursor, and waits for its replica to learn the start.
		held := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Count: -1, Err: kerr.ReplicaNotAvailable})
		run := late.Command(script)
		Check(t, run.Start())
		Await(t, "the fetch", func() bool { return held.Hits() > 0 })
		Check(t, kadm.NewClient(k.client()).CommitAllOffsets(t.Context(), "g", kadm.Offsets{"t": {0: {Topic: "t", At: 1}}}))
		held.Remove()
		Check(t, run.Wait())
		late.WantOutput(`cat $P/cursors/g || true # after `+script, "1\n")
	}
}
