package listen

import (
	"net"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

const reloadWithoutListener = `topicfs reload $MNT --all-flags --data $DATA`

func wantNobodyAt(t *testing.T, e Endpoint) {
	t.Helper()
	_, err := net.Dial("tcp", e.Brokers)
	WantErrno(t, "connecting to "+e.Brokers, err, syscall.ECONNREFUSED)
}

func TestReloadStartsMovesAndStopsTheListener(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "one\ntw")
	printed := s.Sh(`topicfs reload $MNT --listen 127.0.0.27:0`)
	first := s.FindListener()
	WantText(t, "the output", printed, "listen:  "+first.Brokers+"\n")
	s.WantOutput(KcatReadsT, "one\n")
	before := describeT(t, first)
	s.WantOutput(reloadWithoutListener+` --listen 127.0.0.27:0`, printed)

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer taken.Close()
	s.WantFailure(`topicfs reload $MNT --listen `+taken.Addr().String(), 1, "address already in use")
	s.WantOutput(KcatReadsT, "one\n")

	s.Sh(`topicfs reload $MNT --listen ${BROKERS/.27:/.28:}`)
	wantNobodyAt(t, first)
	s.FindDaemon()
	s.KillWorker()
	second := s.FindListener()
	Write(t, file, "o\n")
	s.WantOutput(KcatReadsT, "one\ntwo\n")
	if after := describeT(t, second); after.TopicID != before.TopicID || after.Partitions[0].LeaderEpoch != 0 {
		t.Errorf("the topic was %+v, and is %+v", before, after)
	}
	s.Sh(`topicfs reload $MNT --advertise elsewhere:1`)
	WantText(t, "the host", Ask[*kmsg.MetadataResponse](Dial(t, second), new(kmsg.MetadataRequest), 13).Brokers[0].Host, "elsewhere")

	s.Sh(reloadWithoutListener)
	wantNobodyAt(t, second)

	// The clients may have read what a power cut would take, even though none is served now.
	s.EndDaemon(syscall.SIGKILL)
	s.Mount("--listen", "0")
	if after := describeT(t, s.FindListener()); after.TopicID != before.TopicID || after.Partitions[0].LeaderEpoch != 1 {
		t.Errorf("the topic was %+v, and after a kill it is %+v", before, after)
	}
}

func TestReloadMovesTheListenerToAnAddressThatOverlaps(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "ip")
	// Only loopback exists in this network namespace.
	NewSite(t).WantOutput(`unshare -n bash -euc '
		ip link set lo up
		topicfs mount $MNT --data $DATA --listen 9092 > /dev/null
		exec 3<> /dev/tcp/127.0.0.1/9092
		topicfs reload $MNT --listen 0.0.0.0:9092 --listen-open-to-all
		exec 3<> /dev/tcp/127.0.0.2/9092
		topicfs reload $MNT --listen-open-to-all=false 2>&1 | grep -o "not on loopback"
		topicfs reload $MNT --listen 9092 --listen-open-to-all=false
		(exec 3<> /dev/tcp/127.0.0.2/9092) 2>&1 | grep -m 1 -o refused'`,
		"listen:  0.0.0.0:9092\nnot on loopback\nlisten:  127.0.0.1:9092\nrefused\n")
}

func TestStoppedListenerLeavesNoGroupBehind(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`echo 1 >> $P/log`)
	WantText(t, "the member", Poll(t, e.Member(t, "billing"), 1), "1\n")
	s.Sh(reloadWithoutListener + `; echo 2 >> $P/log`)
	s.Sh(`topicfs reload $MNT --listen 127.0.0.29:0`)
	s.WantOutput(`topicfs consume --cursor billing $MNT/t -- cat`, "1\n2\n")
}
