package tests

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTopicThatAClientMakesAgainIsNewToTheFilesAtOnce(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	admin := e.admin(t)
	for range 20 {
		appendTo(t, s.path("log"), "new\n")
		wantFile(t, s.path("log"), "new\n")
		_, err := admin.DeleteTopic(t.Context(), "t")
		check(t, err)
		_, err = admin.CreateTopic(t.Context(), 1, 1, nil, "t")
		check(t, err)
	}
	old := open(t, s.path("log"), os.O_RDONLY)
	_, err := admin.DeleteTopic(t.Context(), "t")
	check(t, err)
	s.sh(`mkdir -p $P; echo other >> $P/log`)
	s.killWorker()
	if _, err := old.Read(make([]byte, 10)); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("a file of the old topic gave %v", err)
	}
}

// A broker of a cluster has only some of a topic's partitions, and clients take the numbers to start at 0.
func TestClientsSeeMissingPartitionsAsEmpty(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	s.sh(`mkdir -p $MNT/gap/2 $MNT/far/10000; echo two >> $MNT/gap/2/log`)
	const readsAll = `timeout 20 kcat -b $BROKERS -C -t gap -e -q -X fetch.wait.max.ms=10`
	s.wantOutput(readsAll+`; ls -d $MNT/gap/[0-9] | wc -l`, "two\n1\n")
	member := e.member(t, "g", kgo.ConsumeTopics("gap"))
	wantText(t, "the member", poll(t, member, 1), "two\n")
	s.wantOutput(`kcat -b $BROKERS -P -t gap -p 1 <<< one; cat $MNT/gap/1/log`, "one\n")
	wantText(t, "the member", poll(t, member, 1), "one\n")
	member.Close()
	s.wantFailure(`kcat -b $BROKERS -C -t far -e`, 1, "Invalid topic")
	s.wantReported("has partition 10000")

	s.unmount()
	s.mount("--listen", "0", "--read-only")
	s.findListener()
	s.wantOutput(readsAll+` | sort`, "one\ntwo\n")
	s.wantFailure(`kcat -b $BROKERS -P -t gap -p 0 <<< zero`, 1, "authorization failed")
}

func TestCrashLeavesClientsNoHalfATopic(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	_, err := dial(t, e).Write(kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "wide", NumPartitions: 300, ReplicationFactor: 1}},
	}, 1))
	check(t, err)
	await(t, "some partitions", func() bool { entries, _ := os.ReadDir(s.data); return len(entries) > 20 })
	s.killWorker()
	s.wantOutput(`kcat -L -b $BROKERS -t wide | grep -o '[0-9]* partitions'`, "300 partitions\n")
}

func TestWideFetchLeavesDescriptorsForTheFiles(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(`ulimit -n 256; topicfs mount $MNT --data $DATA --listen 0; mkdir -p $MNT/t/{0..299}; for p in {0..299}; do echo $p >> $MNT/t/$p/log; done`)
	e := s.findListener()
	poll(t, e.client(t, kgo.ConsumeTopics("t")), 300)
	s.wantOutput(`cat $MNT/.errors`, "")
}
