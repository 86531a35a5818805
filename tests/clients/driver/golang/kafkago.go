package main

import (
	"context"
	"errors"
	"io"
	"log"

	"github.com/segmentio/kafka-go"
)

type kafkaGoDriver struct {
	ctx     context.Context
	brokers string
	client  *kafka.Client
	writer  *kafka.Writer
	reader  *kafka.Reader
}

func kafkaGoCommands(brokers string, _ map[string]string) commands {
	d := &kafkaGoDriver{
		ctx:     context.Background(),
		brokers: brokers,
		client:  &kafka.Client{Addr: kafka.TCP(brokers)},
		// By default a Writer asks for no answer, so it could not say that a record is stored.
		writer: &kafka.Writer{Addr: kafka.TCP(brokers), RequiredAcks: kafka.RequireAll},
	}
	return commands{
		"create": d.create, "grow": d.grow, "delete": d.delete, "topics": d.topics, "setting": d.setting, "groups": d.groups,
		"produce": d.produce, "join": d.join, "poll": poll, "leave": d.leave, "fetch": d.fetch,
	}
}

func (d *kafkaGoDriver) create(words []string) []string {
	topic := kafka.TopicConfig{Topic: words[0], NumPartitions: number(words[1]), ReplicationFactor: 1}
	for key, value := range pairs(words[2:]) {
		topic.ConfigEntries = append(topic.ConfigEntries, kafka.ConfigEntry{ConfigName: key, ConfigValue: value})
	}
	response := must(d.client.CreateTopics(d.ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}}))
	check(response.Errors[words[0]])
	return nil
}

func (d *kafkaGoDriver) grow(words []string) []string {
	topics := []kafka.TopicPartitionsConfig{{Name: words[0], Count: int32(number(words[1]))}}
	response := must(d.client.CreatePartitions(d.ctx, &kafka.CreatePartitionsRequest{Topics: topics}))
	check(response.Errors[words[0]])
	return nil
}

func (d *kafkaGoDriver) delete(words []string) []string {
	response := must(d.client.DeleteTopics(d.ctx, &kafka.DeleteTopicsRequest{Topics: words}))
	check(response.Errors[words[0]])
	return nil
}

func (d *kafkaGoDriver) topics([]string) (topics []string) {
	for _, topic := range must(d.client.Metadata(d.ctx, &kafka.MetadataRequest{})).Topics {
		topics = append(topics, formatCount(topic.Name, len(topic.Partitions)))
	}
	return topics
}

func (d *kafkaGoDriver) setting(words []string) []string {
	resources := []kafka.DescribeConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: words[0], ConfigNames: words[1:]}}
	described := must(d.client.DescribeConfigs(d.ctx, &kafka.DescribeConfigsRequest{Resources: resources})).Resources[0]
	check(described.Error)
	return []string{described.ConfigEntries[0].ConfigValue}
}

func (d *kafkaGoDriver) groups([]string) (groups []string) {
	var names []string
	for _, group := range must(d.client.ListGroups(d.ctx, &kafka.ListGroupsRequest{})).Groups {
		names = append(names, group.GroupID)
	}
	for _, group := range must(d.client.DescribeGroups(d.ctx, &kafka.DescribeGroupsRequest{GroupIDs: names})).Groups {
		check(group.Error)
		groups = append(groups, formatCount(group.GroupID, len(group.Members)))
	}
	return groups
}

func (d *kafkaGoDriver) produce(words []string) []string {
	var messages []kafka.Message
	for _, word := range words {
		topic, key, value := parseRecord(word)
		messages = append(messages, kafka.Message{Topic: topic, Key: key, Value: value})
	}
	check(d.writer.WriteMessages(d.ctx, messages...))
	return nil
}

func (d *kafkaGoDriver) join(words []string) []string {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{d.brokers}, GroupID: words[0], GroupTopics: words[1:], ErrorLogger: log.Default()})
	d.reader = reader
	go func() {
		for {
			// ReadMessage does the same, but drops a record whose commit fails.
			m, err := reader.FetchMessage(d.ctx)
			if errors.Is(err, io.EOF) { // The reader is closed.
				return
			}
			if err != nil {
				log.Print(err)
				continue
			}
			if err := reader.CommitMessages(d.ctx, m); err != nil {
				log.Print(err)
			}
			consumed <- formatRecord(m.Topic, m.Partition, m.Offset, m.Key, m.Value)
		}
	}()
	return nil
}

func (d *kafkaGoDriver) leave([]string) []string {
	check(d.reader.Close())
	return nil
}

func (d *kafkaGoDriver) fetch(words []string) (records []string) {
	response := must(d.client.Fetch(d.ctx, &kafka.FetchRequest{Topic: words[0], MinBytes: 1, MaxBytes: 1 << 20}))
	check(response.Error)
	for {
		record, err := response.Records.ReadRecord()
		if errors.Is(err, io.EOF) {
			return records
		}
		check(err)
		records = append(records, formatRecord(words[0], 0, record.Offset, must(kafka.ReadAll(record.Key)), must(kafka.ReadAll(record.Value))))
	}
}
