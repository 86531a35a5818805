package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

type saramaDriver struct {
	brokers  []string
	config   *sarama.Config
	admin    sarama.ClusterAdmin
	producer sarama.SyncProducer
	group    sarama.ConsumerGroup
}

// saramaCommands takes two settings. With version=newest it speaks the newest protocol, and not that of Kafka 2.8.
// With negotiate=false it sends those versions without asking the broker, as all releases up to 1.45 do.
func saramaCommands(brokers string, settings map[string]string) commands {
	sarama.Logger = log.Default()
	d := &saramaDriver{brokers: []string{brokers}, config: sarama.NewConfig()}
	if settings["version"] == "newest" {
		d.config.Version = sarama.MaxVersion
	}
	d.config.ApiVersionsRequest = settings["negotiate"] != "false"
	d.config.Consumer.Offsets.Initial = sarama.OffsetOldest
	d.config.Producer.Return.Successes = true // A SyncProducer demands it.
	d.admin = must(sarama.NewClusterAdmin(d.brokers, d.config))
	d.producer = must(sarama.NewSyncProducer(d.brokers, d.config))
	return commands{
		"create": d.create, "grow": d.grow, "delete": d.delete, "topics": d.topics, "setting": d.setting, "groups": d.groups,
		"produce": d.produce, "join": d.join, "poll": poll, "leave": d.leave,
	}
}

func (d *saramaDriver) create(words []string) []string {
	detail := &sarama.TopicDetail{NumPartitions: int32(number(words[1])), ReplicationFactor: 1, ConfigEntries: map[string]*string{}}
	for key, value := range pairs(words[2:]) {
		detail.ConfigEntries[key] = &value
	}
	check(d.admin.CreateTopic(words[0], detail, false))
	return nil
}

func (d *saramaDriver) grow(words []string) []string {
	check(d.admin.CreatePartitions(words[0], int32(number(words[1])), nil, false))
	return nil
}

func (d *saramaDriver) delete(words []string) []string {
	check(d.admin.DeleteTopic(words[0]))
	return nil
}

func (d *saramaDriver) topics([]string) (topics []string) {
	for name, detail := range must(d.admin.ListTopics()) {
		topics = append(topics, formatCount(name, int(detail.NumPartitions)))
	}
	return topics
}

func (d *saramaDriver) setting(words []string) []string {
	return []string{*must(d.admin.ListTopics())[words[0]].ConfigEntries[words[1]]}
}

func (d *saramaDriver) groups([]string) (groups []string) {
	names := slices.Collect(maps.Keys(must(d.admin.ListConsumerGroups())))
	for _, group := range must(d.admin.DescribeConsumerGroups(names)) {
		groups = append(groups, formatCount(group.GroupId, len(group.Members)))
	}
	return groups
}

func (d *saramaDriver) produce(words []string) []string {
	var messages []*sarama.ProducerMessage
	for _, word := range words {
		topic, key, value := parseRecord(word)
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(key), Value: sarama.ByteEncoder(value)})
	}
	var failures sarama.ProducerErrors
	if err := d.producer.SendMessages(messages); !errors.As(err, &failures) {
		check(err)
	}
	// When a lone broker's connections end, sarama's goroutines can close each other's new ones. It then gives up
	// on a record, though the broker has refused nothing, and the application must send it again.
	for _, failure := range failures {
		if !errors.Is(failure.Err, sarama.ErrOutOfBrokers) {
			log.Fatal(failure)
		}
		_, _, err := d.producer.SendMessage(failure.Msg)
		check(err)
	}
	return nil
}

func (d *saramaDriver) join(words []string) []string {
	group := must(sarama.NewConsumerGroup(d.brokers, words[0], d.config))
	d.group = group
	go func() {
		for { // Consume returns at each rebalance.
			err := group.Consume(context.Background(), words[1:], saramaHandler{})
			if errors.Is(err, sarama.ErrClosedConsumerGroup) {
				return
			}
			log.Print("the session ended: ", err)
		}
	}()
	return nil
}

func (d *saramaDriver) leave([]string) []string {
	check(d.group.Close())
	return nil
}

type saramaHandler struct{}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		consumed <- formatRecord(m.Topic, int(m.Partition), m.Offset, m.Key, m.Value)
	}
	return nil
}
