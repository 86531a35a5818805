package main

import "os"

func (l *lab) newClusterMount() *daemon { return l.newDaemon("--brokers", l.kafka().address) }

// emptyTopic makes a topic on the cluster. It does not look log up, since that would start the replica early.
func (l *lab) emptyTopic() (string, partition) {
	topic := l.name("topic")
	return topic, l.clusterMount().partition(topic, 0)
}

func clusterAppend(l *lab) contenders {
	k := l.kafka()
	c := l.corpus()
	round := func(send func(topic string, p partition)) func() float64 {
		return func() float64 {
			topic, p := l.emptyTopic()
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
	k := l.kafka()
	c := l.corpus()
	round := func(read func(topic string, p partition, to string)) func() float64 {
		return func() float64 {
			topic, p := l.emptyTopic()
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
