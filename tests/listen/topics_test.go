package listen

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

func TestTopicThatAClientMakesAgainIsNewToTheFilesAtOnce(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	admin := e.Admin(t)
	for range 20 {
		AppendTo(t, s.Path("log"), "new\n")
		WantFile(t, s.Path("log"), "new\n")
		_, err := admin.DeleteTopic(t.Context(), "t")
		Check(t, err)
		_, err = admin.CreateTopic(t.Context(), 1, 1, nil, "t")
		Check(t, err)
	}
	old := Open(t, s.Path("log"), os.O_RDONLY)
	_, err := admin.DeleteTopic(t.Context(), "t")
	Check(t, err)
	s.Sh(`mkdir -p $P; echo other >> $P/log`)
	s.KillWorker()
	if _, err := old.Read(make([]byte, 10)); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("a file of the old topic gave %v", err)
	}
}

// A broker of a cluster has only some of a topic's partitions, and clients take the numbers to start at 0.
func TestClientsSeeMissingPartitionsAsEmpty(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir -p $MNT/gap/2 $MNT/far/10000; echo two >> $MNT/gap/2/log`)
	const readsAll = `timeout 20 kcat -b $BROKERS -C -t gap -e -q -X fetch.wait.max.ms=10`
	s.WantOutput(readsAll+`; ls -d $MNT/gap/[0-9] | wc -l`, "two\n1\n")
	member := e.Member(t, "g", kgo.ConsumeTopics("gap"))
	WantText(t, "the member", Poll(t, member, 1), "two\n")
	s.WantOutput(`kcat -b $BROKERS -P -t gap -p 1 <<< one; cat $MNT/gap/1/log`, "one\n")
	WantText(t, "the member", Poll(t, member, 1), "one\n")
	member.Close()
	s.WantFailure(`kcat -b $BROKERS -C -t far -e`, 1, "Invalid topic")
	s.WantReported("has partition 10000")

	s.Unmount()
	s.Mount("--listen", "0", "--read-only")
	s.FindListener()
	s.WantOutput(readsAll+` | sort`, "one\ntwo\n")
	s.WantFailure(`kcat -b $BROKERS -P -t gap -p 0 <<< zero`, 1, "authorization failed")
}

func TestCrashLeavesClientsNoHalfATopic(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	_, err := Dial(t, e).Write(kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "wide", NumPartitions: 300, ReplicationFactor: 1}},
	}, 1))
	Check(t, err)
	Await(t, "some partitions", func() bool { entries, _ := os.ReadDir(s.Data); return len(entries) > 20 })
	s.KillWorker()
	s.WantOutput(`kcat -L -b $BROKERS -t wide | grep -o '[0-9]* partitions'`, "300 partitions\n")
}

func TestWideFetchLeavesDescriptorsForTheFiles(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	s.Sh(`ulimit -n 256; topicfs mount $MNT --data $DATA --listen 0; mkdir -p $MNT/t/{0..299}; for p in {0..299}; do echo $p >> $MNT/t/$p/log; done`)
	e := s.FindListener()
	Poll(t, e.Client(t, kgo.ConsumeTopics("t")), 300)
	s.WantOutput(`cat $MNT/.errors`, "")
}
