package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

const brokerCount = 3

// kafka is three brokers on loopback, behind a network that a test can break.
// Their ports outlast them, so that others can take their place.
type kafka struct {
	*kfake.Cluster
	t       testing.TB
	brokers string
	ports   []*brokerPort
	// repliesToLose is how many of the next answers to Produce are lost, by closing their connection.
	repliesToLose atomic.Int64
	// silent loses every answer, and leaves the connections open.
	silent atomic.Bool

	mu    sync.Mutex
	away  bool
	conns []net.Conn
}

func startKafka(t testing.TB, opts ...kfake.Opt) *kafka {
	k := &kafka{t: t}
	for range brokerCount {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		Check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		port := &brokerPort{Listener: listener, accepted: make(chan net.Conn, 100)}
		k.ports = append(k.ports, port)
		go k.admit(port)
	}
	k.start(opts...)
	t.Cleanup(k.stop)
	return k
}

// kafkaWithTopic starts brokers that have the topic t, with one partition.
func kafkaWithTopic(t testing.TB, opts ...kfake.Opt) *kafka {
	return startKafka(t, append(opts, kfake.SeedTopics(1, "t"))...)
}

func (k *kafka) start(opts ...kfake.Opt) {
	free := k.ports
	listen := func(string, string) (net.Listener, error) {
		port := *free[0]
		free = free[1:]
		port.open, port.close = context.WithCancel(context.Background())
		return &port, nil
	}
	var err error
	k.Cluster, err = kfake.NewCluster(append(opts, kfake.NumBrokers(brokerCount), kfake.ListenFn(listen))...)
	Check(k.t, err)
	k.ControlKey(int16(kmsg.ApiVersions), answerKcatsVersions(k.t, k.Cluster))
	k.brokers = strings.Join(k.ListenAddrs(), ",")
	k.setAway(false)
}

var kfakeVersions = sync.OnceValues(func() (*kmsg.ApiVersionsResponse, error) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1))
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return kmsg.NewPtrApiVersionsRequest().RequestWith(context.Background(), client)
})

// answerKcatsVersions offers version 0 of two requests. librdkafka 2.0 sends neither,
// but without the offer it has no SASL and silently compresses only with zstd.
func answerKcatsVersions(t testing.TB, cluster *kfake.Cluster) func(kmsg.Request) (kmsg.Response, error, bool) {
	versions, err := kfakeVersions()
	Check(t, err)
	return func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		if request.(*kmsg.ApiVersionsRequest).ClientSoftwareName != "librdkafka" {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ApiVersionsResponse)
		for _, key := range versions.ApiKeys {
			if key.ApiKey == int16(kmsg.Produce) || key.ApiKey == int16(kmsg.SASLHandshake) {
				key.MinVersion = 0
			}
			response.ApiKeys = append(response.ApiKeys, key)
		}
		return response, nil, true
	}
}

func (k *kafka) stop() {
	k.setAway(true)
	k.Close()
}

// setAway closes every connection. While away is true, new ones are closed too.
func (k *kafka) setAway(away bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, conn := range k.conns {
		_ = conn.Close()
	}
	k.away, k.conns = away, nil
}

func (k *kafka) admit(port *brokerPort) {
	for {
		conn, err := port.Listener.Accept()
		if err != nil {
			return
		}
		k.mu.Lock()
		if k.away {
			_ = conn.Close()
		} else {
			k.conns = append(k.conns, conn)
			port.accepted <- &brokerConn{Conn: conn, k: k}
		}
		k.mu.Unlock()
	}
}

type brokerPort struct {
	net.Listener
	accepted chan net.Conn
	open     context.Context
	close    context.CancelFunc
}

func (p *brokerPort) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.open.Done():
		return nil, net.ErrClosed
	}
}

func (p *brokerPort) Close() error {
	p.close()
	return nil
}

type brokerConn struct {
	net.Conn
	k         *kafka
	unparsed  bytes.Buffer
	producing atomic.Bool
}

func (c *brokerConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for c.unparsed.Write(p[:n]); ; {
		frames := kbin.Reader{Src: c.unparsed.Bytes()}
		request := kbin.Reader{Src: frames.Bytes()}
		if !frames.Ok() {
			return n, err
		}
		c.unparsed.Next(4 + len(request.Src))
		c.producing.Store(kmsg.Key(request.Int16()) == kmsg.Produce)
	}
}

func (c *brokerConn) Write(p []byte) (int, error) {
	if c.k.silent.Load() {
		return len(p), nil
	}
	if c.producing.Load() && c.k.repliesToLose.Load() > 0 {
		c.k.repliesToLose.Add(-1)
		_ = c.Close()
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(p)
}

// site makes a site with nothing mounted, whose scripts have $BROKERS.
func (k *kafka) site() *Site {
	testenv.Tool(k.t, "kcat")
	s := NewSite(k.t)
	s.Env = append(s.Env, "BROKERS="+k.brokers)
	return s
}

func (k *kafka) mounted(flags ...string) *Site {
	k.t.Helper()
	s := k.site()
	k.mount(s, flags...)
	return s
}

func (k *kafka) mount(s *Site, flags ...string) {
	k.t.Helper()
	s.Mount(slices.Concat([]string{"--brokers", k.brokers}, flags)...)
}

func (k *kafka) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(k.ListenAddrs()...), kgo.DefaultProduceTopic("t"))...)
	Check(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

// produce appends a batch of lines to topic t with a client of its own, and not through a mount.
func (k *kafka) produce(lines string) {
	k.t.Helper()
	client := k.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	k.produceWith(client, lines)
}

func (k *kafka) produceWith(client *kgo.Client, lines string) {
	k.t.Helper()
	var records []*kgo.Record
	for line := range strings.Lines(lines) {
		records = append(records, kgo.StringRecord(strings.TrimSuffix(line, "\n")))
	}
	Check(k.t, client.ProduceSync(k.t.Context(), records...).FirstErr())
}

func (k *kafka) moveLeader() {
	Check(k.t, k.MoveTopicPartition("t", 0, (k.LeaderFor("t", 0)+1)%brokerCount))
}

const (
	kcatReads  = `kcat -b $BROKERS -C -t t -p 0 -e -q -X fetch.wait.max.ms=10 `
	kcatWrites = `kcat -b $BROKERS -P -t t -p 0 `
)

func isStale(s *Site) bool {
	var stats struct{ Stale *string }
	Check(s.T, json.Unmarshal([]byte(ReadFile(s.T, s.Path("stats"))), &stats))
	return stats.Stale != nil
}
