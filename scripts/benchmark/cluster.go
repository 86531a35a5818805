package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
)

func serveKafka(ctx context.Context, _ string) {
	c := must(kfake.NewCluster(kfake.NumBrokers(3)))
	defer c.Close()
	fmt.Println(readyMarker, strings.Join(c.ListenAddrs(), ","))
	<-ctx.Done()
}

// kafkaPeer is three brokers that keep their records in memory, and a mount of them.
type kafkaPeer struct {
	*daemon
	brokers string
}

func (l *lab) startKafka() kafkaPeer {
	brokers := l.start(readyMarker, must(os.Executable()), "serve-kafka", l.dir).greeting
	return kafkaPeer{l.newDaemonWith("--brokers", brokers), brokers}
}

// emptyTopic does not touch log, which would start its replica.
func (k kafkaPeer) emptyTopic() (string, partition) {
	topic := k.lab.name("topic")
	return topic, k.partition(topic, 0)
}

// produce has kcat make the same promise as a write to the mount.
func (k kafkaPeer) produce(topic, path string) {
	k.lab.run("kcat", "-b", k.brokers, "-P", "-t", topic, "-p", "0", "-l", "-X", "acks=all", "-X", "enable.idempotence=true",
		"-X", "queue.buffering.max.messages=10000000", path)
}

// consume is told the count and given a deep queue, so that kcat neither waits to
// see the end nor pauses its fetching.
func (k kafkaPeer) consume(topic, path string, count int) {
	out := must(os.Create(path))
	defer out.Close()
	cmd := exec.CommandContext(k.lab.ctx, "kcat", "-b", k.brokers, "-C", "-q", "-t", topic, "-p", "0", "-o", "0", "-c", fmt.Sprint(count),
		"-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000", "-X", "fetch.wait.max.ms=10")
	cmd.Stdout = out
	k.lab.finish(cmd)
}

func clusterAppend(l *lab) contenders {
	k, c := l.kafka(), l.corpus()
	round := func(send func(topic string, p partition)) func() float64 {
		return func() float64 {
			topic, p := k.emptyTopic()
			seconds := timed(func() { send(topic, p) })
			l.wantFile(p.log(), c.data, 1)
			p.discard()
			return float64(c.count) / seconds
		}
	}
	return contenders{
		topicfs:  round(func(_ string, p partition) { l.cat(c.path, p.log()) }),
		kcatName: round(func(topic string, _ partition) { k.produce(topic, c.path) }),
	}
}

func clusterRead(l *lab) contenders {
	k, c := l.kafka(), l.corpus()
	round := func(read func(topic string, p partition, to string)) func() float64 {
		return func() float64 {
			topic, p := k.emptyTopic()
			k.produce(topic, c.path)
			copied := l.path("copy")
			seconds := timed(func() { read(topic, p, copied) })
			l.wantFile(copied, c.data, 1)
			check(os.Remove(copied))
			p.discard()
			return float64(c.count) / seconds
		}
	}
	return contenders{
		topicfs:  round(func(_ string, p partition, to string) { l.cat(p.log(), to) }),
		kcatName: round(func(topic string, _ partition, to string) { k.consume(topic, to, c.count) }),
	}
}
