package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	loopback = "127.0.0.1"
	inFlight = 2000 // records that a bulk append or read has on the way
)

// peer is another message store that topicfs is compared with.
type peer interface{ newStream() stream }

// stream is a peer's log. Its records are the corpus's, from the start.
type stream interface {
	appendOne(i int)
	appendMany(count int)
	read(count int) [][]byte
	drop()
}

type redisPeer struct {
	lab     *lab
	address string
	conn    redis.Conn
}

func (l *lab) startRedis() *redisPeer {
	probe := must(net.Listen("tcp", loopback+":0"))
	r := &redisPeer{lab: l, address: probe.Addr().String()}
	check(probe.Close())
	// Rewriting the AOF is off, as it would run on into a rival's round.
	l.start("Ready to accept", "redis-server", "--bind", loopback, "--port", fmt.Sprint(probe.Addr().(*net.TCPAddr).Port),
		"--dir", l.mkdir("redis"), "--appendonly", "yes", "--save", "", "--auto-aof-rewrite-percentage", "0")
	r.conn = r.dial()
	return r
}

func (r *redisPeer) dial() redis.Conn { return must(redis.Dial("tcp", r.address)) }

type redisStream struct {
	*redisPeer
	key string
}

func (r *redisPeer) newStream() stream { return redisStream{r, r.lab.name("stream")} }

func (s redisStream) drop() { must(s.conn.Do("DEL", s.key)) }

func (s redisStream) appendOne(i int) {
	must(s.conn.Do("XADD", s.key, "*", "v", s.lab.corpus().value(i)))
}

func (s redisStream) appendMany(count int) {
	c := s.lab.corpus()
	for i := range count + inFlight {
		if i < count {
			check(s.conn.Send("XADD", s.key, "*", "v", c.value(i)))
		}
		if i == count-1 {
			check(s.conn.Flush())
		}
		if i >= inFlight {
			must(s.conn.Receive())
		}
	}
}

func (s redisStream) read(count int) [][]byte {
	values := make([][]byte, 0, count)
	for from := "-"; ; {
		entries := must(redis.Values(s.conn.Do("XRANGE", s.key, from, "+", "COUNT", inFlight)))
		if len(entries) == 0 {
			return values
		}
		var id, value []byte
		for _, entry := range entries {
			id, value = redisEntry(entry)
			values = append(values, value)
		}
		from = "(" + string(id)
	}
}

func redisEntry(entry any) (id, value []byte) {
	parts := entry.([]any)
	return parts[0].([]byte), parts[1].([]any)[1].([]byte)
}

func serveNATS(ctx context.Context, dir string) {
	s := must(server.NewServer(&server.Options{Host: loopback, Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true}))
	s.Start()
	defer s.Shutdown()
	if !s.ReadyForConnections(30 * time.Second) {
		failf("the NATS server did not start")
	}
	fmt.Println(readyMarker, s.ClientURL())
	<-ctx.Done()
}

type natsPeer struct {
	lab *lab
	js  jetstream.JetStream
}

func (l *lab) startNATS() *natsPeer {
	url := l.start(readyMarker, must(os.Executable()), "serve-nats", l.mkdir("nats")).greeting
	if url == "" { // The client would fall back on its default address.
		failf("the NATS server gave no address")
	}
	conn := must(nats.Connect(url, nats.NoReconnect()))
	l.atClose(conn.Close)
	return &natsPeer{l, must(jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*inFlight)))}
}

type natsStream struct {
	*natsPeer
	name string
}

func (n *natsPeer) newStream() stream {
	name := n.lab.name("stream")
	must(n.js.CreateStream(n.lab.ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage}))
	return natsStream{n, name}
}

func (s natsStream) drop() { check(s.js.DeleteStream(s.lab.ctx, s.name)) }

func (s natsStream) appendOne(i int) { must(s.js.Publish(s.lab.ctx, s.name, s.lab.corpus().value(i))) }

func (s natsStream) appendMany(count int) {
	c := s.lab.corpus()
	acks := make([]jetstream.PubAckFuture, count)
	for i := range count + inFlight {
		if i < count {
			acks[i] = must(s.js.PublishAsync(s.name, c.value(i)))
		}
		if i >= inFlight {
			select {
			case <-acks[i-inFlight].Ok():
			case err := <-acks[i-inFlight].Err():
				check(err)
			case <-s.lab.ctx.Done():
				s.lab.checkInterrupt()
			}
		}
	}
}

func (s natsStream) read(count int) [][]byte {
	consumer := must(s.js.OrderedConsumer(s.lab.ctx, s.name, jetstream.OrderedConsumerConfig{}))
	messages := must(consumer.Messages(jetstream.PullMaxMessages(inFlight)))
	defer messages.Stop()
	defer time.AfterFunc(time.Minute, messages.Stop).Stop() // A lost record must not hang the run.
	values := make([][]byte, count)
	for i := range values {
		values[i] = must(messages.Next()).Data()
	}
	return values
}

func (c *corpus) wantValues(values [][]byte, count int) {
	if len(values) != count {
		failf("a peer gave %d records of %d", len(values), count)
	}
	for i, value := range values {
		wantBytes("a peer's record", value, c.value(i))
	}
}

// withPeers adds a contender for each peer.
func (l *lab) withPeers(field contenders, contender func(peer) func() float64) contenders {
	if !l.noPeers {
		field[redisName] = contender(l.redis())
		field[natsName] = contender(l.nats())
	}
	return field
}
