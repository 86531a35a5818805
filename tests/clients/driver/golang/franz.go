package main

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzDriver struct {
	brokers  string
	consumer *kgo.Client
}

// franzCommands has only a consumer's commands. The other tests use the rest of franz-go all the time.
func franzCommands(brokers string, _ map[string]string) commands {
	d := &franzDriver{brokers: brokers}
	return commands{"join": d.join, "assign": d.assign, "poll": poll, "leave": d.leave}
}

// join commits by marks, because only then does franz-go compare the epochs of its offsets.
func (d *franzDriver) join(words []string) []string {
	d.consume(kgo.ConsumerGroup(words[0]), kgo.AutoCommitMarks(), kgo.ConsumeTopics(words[1:]...))
	return nil
}

func (d *franzDriver) assign(words []string) []string {
	d.consume(kgo.ConsumeTopics(words[0]))
	return nil
}

func (d *franzDriver) consume(options ...kgo.Opt) {
	consumer := must(kgo.NewClient(append(options, kgo.SeedBrokers(d.brokers))...))
	d.consumer = consumer
	go func() {
		for {
			fetches := consumer.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
			for r := range fetches.RecordsAll() {
				consumer.MarkCommitRecords(r)
				consumed <- formatRecord(r.Topic, int(r.Partition), r.Offset, r.Key, r.Value)
			}
		}
	}()
}

func (d *franzDriver) leave([]string) []string {
	d.consumer.Close()
	return nil
}
