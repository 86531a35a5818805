package harness

import (
	endian "encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/testenv"
)

// Endpoint is the address of something that speaks Kafka's protocol: a listener, or a cluster.
type Endpoint struct {
	Brokers, Secure string // the addresses of the plain listener, and of the SASL_SSL one
}

// Listening makes a site that is mounted with --listen. Its scripts have $BROKERS, and $T for the topic t.
func Listening(t testing.TB, flags ...string) (*Site, Endpoint) {
	t.Helper()
	s := Mounted(t, append(flags, "--listen", "0")...)
	return s, s.FindListener()
}

// FindListener asks the daemon for its address, and gives the site's scripts $BROKERS and $T.
func (s *Site) FindListener() Endpoint {
	testenv.Tool(s.T, "kcat")
	var daemon struct{ Listen string }
	Check(s.T, json.Unmarshal([]byte(ReadFile(s.T, s.Mnt+"/.daemon")), &daemon))
	s.Env = append(s.Env, "BROKERS="+daemon.Listen, "T=t")
	return Endpoint{Brokers: daemon.Listen}
}

// Client returns a franz-go client, which is closed when the test ends.
func (a Endpoint) Client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(a.Brokers, ",")...))...)
	Check(t, err)
	t.Cleanup(client.Close)
	return client
}

func (a Endpoint) Admin(t testing.TB) *kadm.Client { return kadm.NewClient(a.Client(t)) }

// Member returns a client that consumes topic t in a group, and retries quickly.
func (a Endpoint) Member(t testing.TB, group string, opts ...kgo.Opt) *kgo.Client {
	return a.Client(t, append([]kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(50 * time.Millisecond),
		kgo.FetchMaxWait(100 * time.Millisecond), kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, opts...)...)
}

// Poll returns the values of the next records, as lines.
func Poll(t testing.TB, client *kgo.Client, count int) (lines string) {
	t.Helper()
	for ctx := Patiently(t); count > 0; {
		fetches := client.PollRecords(ctx, count)
		Check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { lines, count = lines+string(r.Value)+"\n", count-1 })
	}
	return lines
}

const (
	JavaReads  = `kafka tool console-consumer --bootstrap-server $BROKERS --topic $T --partition 0 --offset earliest --timeout-ms 50000 `
	KcatReadsT = `kcat -b $BROKERS -C -t $T -p 0 -e -q -X fetch.wait.max.ms=10 -X check.crcs=true `
)

const KcatWritesT = `kcat -b $BROKERS -P -t $T -p 0 `

// RawClient sends requests as they are, and never tries again.
type RawClient struct {
	T testing.TB
	net.Conn
}

// Dial connects to an endpoint that has one broker.
func Dial(t testing.TB, e Endpoint) RawClient {
	conn, err := net.Dial("tcp", e.Brokers)
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return RawClient{t, conn}
}

// Ask sends a request in the given version, and returns the answer.
func Ask[Response kmsg.Response](c RawClient, request kmsg.Request, version int16) Response {
	c.T.Helper()
	request.SetVersion(version)
	Check(c.T, c.SetDeadline(time.Now().Add(Patience)))
	_, err := c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("raw")).AppendRequest(nil, request, 1))
	Check(c.T, err)
	frame := make([]byte, endian.BigEndian.Uint32([]byte(ReadExactly(c.T, c, 4))))
	_, err = io.ReadFull(c, frame)
	Check(c.T, err)
	frame = frame[4:]
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		frame = frame[1:]
	}
	response := request.ResponseKind()
	Check(c.T, response.ReadFrom(frame))
	return response.(Response)
}
