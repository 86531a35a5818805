package main

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (l *lab) newListener() (*daemon, broker) {
	d := l.newDaemon("--listen", "0")
	var about struct{ Listen string }
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(d.mountpoint, ".daemon"))), &about))
	return d, l.brokerAt(about.Listen)
}

// bothBrokers gives topicfs and Kafka the same work from the same client.
func bothBrokers(work func(broker) func() float64) func(*lab) contenders {
	return func(l *lab) contenders {
		_, ours := l.newListener()
		return contenders{topicfs: work(ours), kafkaName: work(l.kafka().broker)}
	}
}

func (b broker) singleAppender() func() float64 {
	s := b.newStream()
	return func() float64 { return median(timeEach(b.lab.scaled(5000), s.appendOne)) }
}

// smallTransactions has a Kafka of its own, which syncs the topic and __transaction_state at each message. Only then
// does its commit last through a power cut, as ours does. It also looks each millisecond for the end of the last
// transaction, since by default each would wait 20 ms for that.
func smallTransactions(l *lab) contenders {
	_, ours := l.newListener()
	theirs := l.newApache("log.flush.interval.messages=1", "add.partitions.to.txn.retry.backoff.ms=1").transactor()
	for range 3 { // This lets the JVM compile its code.
		theirs()
	}
	return contenders{topicfs: ours.transactor(), kafkaName: theirs}
}

// transactor commits one record at a time.
func (b broker) transactor() func() float64 {
	s := b.newStream()
	s.client = b.newClient(kgo.TransactionalID(s.topic))
	b.lab.atClose(s.client.Close)
	return func() float64 {
		count := b.lab.scaled(500)
		return float64(count) / timed(func() {
			for i := range count {
				check(s.client.BeginTransaction())
				s.appendOne(i)
				check(s.client.EndTransaction(b.lab.ctx, kgo.TryCommit))
			}
		})
	}
}

// bareClient moves whole batches without decoding them, and reuses its memory. An ordinary client spends far
// more on each record than a broker does, and so hides the broker's own rate.
type bareClient struct {
	net.Conn
	buffer []byte
}

func (b broker) newBareClient() *bareClient {
	c := &bareClient{Conn: must(net.Dial("tcp", b.address))}
	b.lab.atClose(func() { _ = c.Close() })
	return c
}

// ask takes a request in a flexible version. The response is valid until the next call.
func (c *bareClient) ask(request kmsg.Request) kmsg.Response {
	const header = 5
	c.buffer = kmsg.NewRequestFormatter().AppendRequest(c.buffer[:0], request, 0)
	must(c.Write(c.buffer))
	must(io.ReadFull(c, c.buffer[:4]))
	size := int(binary.BigEndian.Uint32(c.buffer))
	c.buffer = slices.Grow(c.buffer[:0], size)[:size]
	must(io.ReadFull(c, c.buffer))
	response := request.ResponseKind()
	check(response.ReadFrom(c.buffer[header:]))
	return response
}

// fetchBatches calls visit with each batch of the corpus.
func (s kafkaStream) fetchBatches(c *bareClient, visit func(batch []byte)) {
	const lengthAt, lastDeltaAt, prefix = 8, 23, 12
	request := kmsg.NewPtrFetchRequest()
	part := kmsg.NewFetchRequestTopicPartition()
	request.Version, part.PartitionMaxBytes = 12, 1<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: s.topic, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	for next := &request.Topics[0].Partitions[0].FetchOffset; *next < int64(s.lab.corpus().count); {
		got := c.ask(request).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		check(kerr.ErrorForCode(got.ErrorCode))
		for rest := got.RecordBatches; len(rest) > prefix; {
			size := prefix + int(binary.BigEndian.Uint32(rest[lengthAt:]))
			if size > len(rest) {
				break
			}
			if first := int64(binary.BigEndian.Uint64(rest)); first != *next {
				failf("got offset %d in place of %d", first, *next)
			}
			visit(rest[:size])
			*next = *next + int64(binary.BigEndian.Uint32(rest[lastDeltaAt:])) + 1
			rest = rest[size:]
		}
	}
}

// loadedStream has the corpus, from a producer with no id, so that its batches can be sent again.
func (b broker) loadedStream() kafkaStream {
	s := b.newStream()
	b.lab.run("kcat", "-b", b.address, "-P", "-t", s.topic, "-l", "-X", "batch.size=262144", "-X", "linger.ms=100", b.lab.corpus().path)
	s.wantCorpus()
	return s
}

func (b broker) batchReader() func() float64 {
	s := b.loadedStream()
	c := b.newBareClient()
	return func() float64 {
		return float64(b.lab.corpus().count) / timed(func() { s.fetchBatches(c, func([]byte) {}) })
	}
}

func (b broker) batchAppender() func() float64 {
	var batches [][]byte
	c := b.newBareClient()
	b.loadedStream().fetchBatches(c, func(batch []byte) { batches = append(batches, slices.Concat(make([]byte, 8), batch[8:])) }) // A producer's batch starts at offset 0.
	return func() float64 {
		s := b.newStream()
		seconds := timed(func() {
			for _, batch := range batches {
				request := kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
					{Topic: s.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
				}}
				check(kerr.ErrorForCode(c.ask(&request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode))
			}
		})
		s.wantCorpus()
		s.drop()
		return float64(b.lab.corpus().count) / seconds
	}
}

func cpuOfListener(l *lab) contenders {
	round := func(b broker, pids ...int) func() float64 {
		return func() float64 {
			before := cpuSeconds(pids)
			b.kcatAppender()() // This also fetches the records, to check them.
			return (cpuSeconds(pids) - before) / float64(l.corpus().count)
		}
	}
	d, ours := l.newListener()
	return contenders{topicfs: round(ours, d.processes()...), kafkaName: round(l.kafka().broker, l.kafka().pid())}
}

func memoryOfListener(l *lab) contenders {
	d, ours := l.newListener()
	for range toolCopies {
		ours.kcatReader()()
	}
	return contenders{topicfs: d.anonymousMemory, kafkaName: l.kafka().memory}
}

func toNewListener(l *lab) *daemon {
	d, ours := l.newListener()
	ours.newStream().appendOne(0)
	return d
}
