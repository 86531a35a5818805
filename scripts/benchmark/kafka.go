package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// shippedJavaOptions are those of Kafka's own start script, in place of the quick ones that the tests use.
const shippedJavaOptions = "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:MaxInlineLevel=15"

// broker is whatever speaks Kafka's protocol at an address.
type broker struct {
	lab     *lab
	address string
	client  *kgo.Client
}

func (l *lab) brokerAt(address string) broker {
	b := broker{lab: l, address: address}
	b.client = b.newClient()
	l.atClose(b.client.Close)
	return b
}

func (b broker) newClient(opts ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(opts, kgo.SeedBrokers(b.address), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))...))
}

// apache is one broker of Apache Kafka. Like topicfs, it answers from the page cache and syncs each second.
type apache struct {
	broker
	dir string
}

func (l *lab) kafkaScript(args ...string) string {
	return l.run("env", append([]string{"KAFKA_JAVA_OPTIONS=" + shippedJavaOptions, filepath.Join(l.source, "scripts/kafka")}, args...)...)
}

func (l *lab) newApache(settings ...string) apache {
	dir := l.path("kafka")
	l.kafkaScript("fetch")
	listeners := l.kafkaScript(append([]string{"start", dir, "log.flush.interval.ms=1000", "log.flush.scheduler.interval.ms=1000", "log.segment.delete.delay.ms=0"}, settings...)...)
	l.atClose(func() { check(exec.Command(filepath.Join(l.source, "scripts/kafka"), "kill", dir).Run()) })
	return apache{l.brokerAt(strings.Fields(listeners)[1]), dir}
}

// startApache returns a broker that has been warmed up, so that the JVM has compiled its code.
func (l *lab) startApache() apache {
	a := l.newApache()
	for range 3 {
		a.kcatReader()()
	}
	s := a.newStream()
	count := l.scaled(20_000)
	timeEach(count, s.appendOne)
	s.drop()
	return a
}

func (a apache) pid() int {
	return must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(a.dir, "1/pid")))))))
}

func (a apache) memory() float64 { return anonymousMemoryOf(a.pid()) }

type kafkaStream struct {
	broker
	topic string
}

func (b broker) newStream() kafkaStream {
	s := kafkaStream{b, b.lab.name("stream")}
	admin := kadm.NewClient(b.client)
	must(admin.CreateTopic(b.lab.ctx, 1, 1, nil, s.topic))
	for must(admin.ListEndOffsets(b.lab.ctx, s.topic)).Error() != nil { // Kafka answers before the partition has a leader.
		b.lab.checkInterrupt()
	}
	return s
}

func (s kafkaStream) drop() {
	admin := kadm.NewClient(s.client)
	must(admin.DeleteRecords(s.lab.ctx, must(admin.ListEndOffsets(s.lab.ctx, s.topic)).Offsets()))
}

func (s kafkaStream) appendOne(i int) {
	check(s.client.ProduceSync(s.lab.ctx, &kgo.Record{Topic: s.topic, Value: s.lab.corpus().value(i)}).FirstErr())
}

// follower starts a consumer. next waits for its next record, and stop closes it.
func (s kafkaStream) follower() (next func() []byte, stop func()) {
	client := s.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{s.topic: {0: kgo.NewOffset().At(0)}}))
	return func() []byte {
		fetches := client.PollRecords(s.lab.ctx, 1)
		check(fetches.Err())
		return fetches.Records()[0].Value
	}, client.Close
}

// produce sends a file's lines with kcat, as safely as a write to the mount would: acknowledged and idempotent.
func (b broker) produce(topic, path string) {
	b.lab.run("kcat", "-b", b.address, "-P", "-t", topic, "-p", "0", "-l", "-X", "acks=all", "-X", "enable.idempotence=true",
		"-X", "queue.buffering.max.messages=10000000", path)
}

// consume is told the count and given a deep queue, so that kcat neither waits to
// see the end nor pauses its fetching.
func (b broker) consume(topic, path string, count int) {
	out := must(os.Create(path))
	defer out.Close()
	cmd := exec.CommandContext(b.lab.ctx, "kcat", "-b", b.address, "-C", "-q", "-t", topic, "-p", "0", "-o", "0", "-c", fmt.Sprint(count),
		"-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000", "-X", "fetch.wait.max.ms=10")
	cmd.Stdout = out
	b.lab.finish(cmd)
}

func (s kafkaStream) wantCorpus() {
	c := s.lab.corpus()
	copied := s.lab.path("copy")
	s.consume(s.topic, copied, c.count)
	s.lab.wantFile(copied, c.data, 1)
	check(os.Remove(copied))
}

func (b broker) kcatAppender() func() float64 {
	return func() float64 {
		s := b.newStream()
		c := b.lab.corpus()
		seconds := timed(func() { b.produce(s.topic, c.path) })
		s.wantCorpus()
		s.drop()
		return float64(c.count) / seconds
	}
}

func (b broker) kcatReader() func() float64 {
	s := b.newStream()
	c := b.lab.corpus()
	b.produce(s.topic, c.path)
	s.wantCorpus()
	return func() float64 {
		return float64(c.count) / timed(func() { b.consume(s.topic, os.DevNull, c.count) })
	}
}

// toolCopies of the corpus give Kafka's tools time to warm up. Their own figures leave out the start of Java.
const toolCopies = 3

func (b broker) toolAppender() func() float64 {
	rate := regexp.MustCompile(`(\d+) records sent, ([\d.]+) records/sec.*99.9th`)
	return func() float64 {
		s := b.newStream()
		count := fmt.Sprint(toolCopies * b.lab.corpus().count)
		report := b.lab.kafkaScript("tool", "producer-perf-test", "--bootstrap-server", b.address, "--topic", s.topic, "--num-records", count, "--throughput", "-1",
			"--payload-file", b.lab.corpus().path, "--command-property", "acks=all", "batch.size=524288", "linger.ms=5")
		s.drop()
		total := rate.FindStringSubmatch(report)
		if total == nil || total[1] != count {
			failf("Kafka's producer reports %s", report)
		}
		return must(strconv.ParseFloat(total[2], 64))
	}
}

func (b broker) toolReader() func() float64 {
	s := b.newStream()
	count := fmt.Sprint(toolCopies * b.lab.corpus().count)
	for range toolCopies {
		b.produce(s.topic, b.lab.corpus().path)
	}
	return func() float64 {
		const recordsColumn, rateColumn = 4, 9 // This rate leaves out the time to join the group.
		report := b.lab.kafkaScript("tool", "consumer-perf-test", "--bootstrap-server", b.address, "--topic", s.topic, "--num-records", count, "--hide-header")
		columns := strings.Split(strings.TrimSpace(report), ", ")
		if len(columns) <= rateColumn || columns[recordsColumn] != count {
			failf("Kafka's consumer reports %s", report)
		}
		return must(strconv.ParseFloat(columns[rateColumn], 64))
	}
}

// firstWrite times everything from an empty directory to the first acknowledged record.
func firstWrite(startAndWrite func(*lab) *daemon) func(*lab) contenders {
	return func(l *lab) contenders {
		l.kafkaScript("fetch")
		return contenders{
			topicfs: func() float64 {
				var d *daemon
				defer func() { d.stop() }()
				return timed(func() { d = startAndWrite(l) })
			},
			kafkaName: l.apacheFirstWrite,
		}
	}
}

func toNewMount(l *lab) *daemon {
	d := l.newDaemon()
	appendTo(d.mainLog().log(), l.corpus().line(0))
	return d
}

func (l *lab) apacheFirstWrite() float64 {
	var a apache
	defer func() { l.kafkaScript("kill", a.dir) }()
	return timed(func() {
		a = l.newApache()
		a.newStream().appendOne(0)
	})
}

func memoryBesideKafka(l *lab) contenders {
	d := l.newDaemon()
	c := l.corpus()
	for range toolCopies {
		l.wantFile(d.load(c.path).log(), c.data, 1)
	}
	return contenders{topicfs: d.anonymousMemory, kafkaName: l.kafka().memory}
}
