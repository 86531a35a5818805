package listen

import (
	"crypto/tls"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"topicfs/internal/data/datadir"
	. "topicfs/tests/harness"
)

func describeT(t *testing.T, e Endpoint) kmsg.MetadataResponseTopic {
	return Ask[*kmsg.MetadataResponse](Dial(t, e), &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}, 13).Topics[0]
}

func TestConsumerGoesBackToWhereTheLogLostItsTail(t *testing.T) {
	t.Parallel()
	s, e := Listening(t, "--set", "flush.ms=1h")
	s.Sh(`echo kept >> $P/log; sync $P/log; stat -c %s $DATA/t-0/*.log > synced; printf 'lost\nlost\n' >> $P/log`)
	consumer := e.Client(t, kgo.ConsumeTopics("t"), kgo.MetadataMinAge(10*time.Millisecond))
	WantText(t, "what was read", Poll(t, consumer, 3), "kept\nlost\nlost\n")
	s.Sh(`topicfs reload $MNT`)
	before := describeT(t, e)

	s.EndDaemon(syscall.SIGKILL)
	s.Sh(`truncate -s $(cat synced) $DATA/t-0/*.log`)
	s.Mount() // The new records come while there is no listener.
	s.Sh(`seq 3 >> $P/log; topicfs unmount $MNT`)
	s.Mount("--listen", e.Brokers)

	after := describeT(t, e)
	if before.Partitions[0].LeaderEpoch != 0 || after.Partitions[0].LeaderEpoch != 1 || after.TopicID != before.TopicID {
		t.Errorf("the topic was %+v, and is %+v", before, after)
	}
	WantFile(t, s.Data+"/t-0/partition.metadata", "version: 0\ntopic_id: "+datadir.TopicID(after.TopicID).String())
	WantFile(t, s.Data+"/t-0/leader-epoch-checkpoint", "0\n2\n0 0\n1 1\n")
	var values string
	var loss *kgo.ErrDataLoss
	for ctx := Patiently(t); len(values) < 3; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil && !errors.As(err, &loss) {
			t.Fatal(err)
		}
		fetches.EachRecord(func(r *kgo.Record) { values += string(r.Value) })
	}
	if values != "123" || loss == nil || loss.ResetTo != 1 {
		t.Errorf("the consumer reads %q, and is told %v", values, loss)
	}
}

func TestClientsSetUpForTLSOrSASLAreToldAtOnce(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	if _, err := tls.Dial("tcp", e.Brokers, &tls.Config{ServerName: "localhost"}); err == nil || !strings.Contains(err.Error(), "handshake failure") {
		t.Errorf("TLS gives %v", err)
	}
	if err := e.Client(t, kgo.SASL(plain.Auth{User: "u", Pass: "p"}.AsMechanism())).Ping(Patiently(t)); !errors.Is(err, kerr.IllegalSaslState) {
		t.Errorf("SASL gives %v", err)
	}
	Await(t, "both causes", func() bool {
		errors := ReadFile(t, s.Mnt+"/.errors")
		return strings.Contains(errors, "speaks TLS") && strings.Contains(errors, "no SASL")
	})
}
