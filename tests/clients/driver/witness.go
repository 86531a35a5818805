package driver

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "topicfs/tests/harness"
)

const quickRetry = 50 * time.Millisecond

// Witness is the test's own client, which prepares a broker and checks what another client has done.
// It takes and gives records in the forms that the drivers use.
type Witness struct {
	*kadm.Client
	t      testing.TB
	broker Endpoint
}

func NewWitness(t testing.TB, broker Endpoint) Witness {
	admin := kadm.NewClient(broker.Client(t, kgo.MetadataMinAge(quickRetry)))
	return Witness{Client: admin, t: t, broker: broker}
}

// Records returns count records for a topic. Their keys and values start with the label.
func Records(topic, label string, count int) (records []string) {
	for i := range count {
		records = append(records, fmt.Sprintf("%s/%s-key%d/%s-value%d", topic, label, i, label, i))
	}
	return records
}

// Create makes a topic with these KEY=VALUE settings.
func (w Witness) Create(topic string, partitions int32, settings ...string) {
	w.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := w.CreateTopic(Patiently(w.t), partitions, 1, configs, topic)
	Check(w.t, err)
}

// Produce stores each record in a batch of its own, uncompressed, and returns them as a consumer would.
func (w Witness) Produce(partition int32, records ...string) (stored []string) {
	w.t.Helper()
	producer := w.broker.Client(w.t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0), kgo.MetadataMinAge(quickRetry))
	defer producer.Close()
	for _, text := range records {
		fields := strings.Split(text, "/")
		record := &kgo.Record{Topic: fields[0], Partition: partition, Key: []byte(fields[1]), Value: []byte(fields[2])}
		Check(w.t, producer.ProduceSync(Patiently(w.t), record).FirstErr())
		stored = append(stored, Format(record))
	}
	return stored
}

// Stored returns all records of the topics.
func (w Witness) Stored(topics ...string) (records []string) {
	w.t.Helper()
	ctx := Patiently(w.t)
	ends, err := w.ListEndOffsets(ctx, topics...)
	Check(w.t, err)
	Check(w.t, ends.Error())
	unread := 0
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread++
		}
	})
	consumer := w.broker.Client(w.t, kgo.ConsumeTopics(topics...), kgo.MetadataMinAge(quickRetry))
	defer consumer.Close()
	for unread > 0 {
		fetches := consumer.PollFetches(ctx)
		Check(w.t, fetches.Err())
		for record := range fetches.RecordsAll() {
			records = append(records, Format(record))
			if record.Offset+1 == ends[record.Topic][record.Partition].Offset {
				unread--
			}
		}
	}
	return records
}

// HasNoLag says whether a group has committed the end of each partition of the topics that has records.
func (w Witness) HasNoLag(group string, topics ...string) bool {
	w.t.Helper()
	ends, err := w.ListEndOffsets(w.t.Context(), topics...)
	if err != nil || ends.Error() != nil {
		return false
	}
	commits, err := w.FetchOffsets(w.t.Context(), group)
	caughtUp := err == nil
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 && commits[end.Topic][end.Partition].At != end.Offset {
			caughtUp = false
		}
	})
	return caughtUp
}

// Format gives a record as a driver's poll does.
func Format(r *kgo.Record) string {
	return fmt.Sprintf("%s/%d/%d/%s/%s", r.Topic, r.Partition, r.Offset, r.Key, r.Value)
}

// Unplaced takes the partitions and offsets out of consumed records, which gives them as they were produced.
func Unplaced(records []string) (produced []string) {
	for _, record := range records {
		fields := strings.Split(record, "/")
		produced = append(produced, strings.Join([]string{fields[0], fields[3], fields[4]}, "/"))
	}
	return produced
}

// Without returns all records but the unwanted ones.
func Without(all, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(record string) bool { return slices.Contains(unwanted, record) })
}
