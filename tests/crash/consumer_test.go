package crash

import (
	"context"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// consumer is a Kafka client that reads events/0 as soon as it is written, and lives through every crash.
type consumer struct {
	topicID datadir.TopicID
	// leaderEpoch is what the broker last said, and batchEpoch what the last batch that was read had.
	leaderEpoch, batchEpoch int32
	read                    []string // the values, by offset
}

// serve opens the store for Kafka's clients, from now on.
func (w *world) serve() {
	w.serves = true
	w.open()
}

// consume catches up. If the epoch has risen, it first goes back as far as it is told, as Kafka's consumers do.
// What it has read must then be the start of the log, and it must not have gone back further than that.
func (w *world) consume() {
	if !w.serves {
		return
	}
	w.withTopic("events", func(t *engine.Topic) error {
		p, err := t.Partition(context.Background(), 0)
		if err != nil {
			return err
		}
		values, batchEpoch, err := valuesOf(p)
		if err != nil {
			return err
		}
		c := w.consumer
		id := t.ID()
		if w.failing { // The id may be unreadable for now.
			id = c.topicID
		}
		if c.topicID != (datadir.TopicID{}) && c.topicID != id {
			w.breaks("the topic's id has changed")
		}
		if p.LeaderEpoch() < c.leaderEpoch {
			w.breaks("the leader epoch has gone back from %d to %d", c.leaderEpoch, p.LeaderEpoch())
		}
		kept := int64(len(c.read))
		if p.LeaderEpoch() > c.leaderEpoch {
			_, end := p.EndOfEpoch(c.batchEpoch)
			kept = min(kept, end)
		}
		var common int64
		for common < int64(min(len(c.read), len(values))) && c.read[common] == values[common] {
			common++
		}
		if kept != common {
			w.breaks("the consumer goes on at offset %d, but what it has read is right up to %d", kept, common)
		}
		if p.HasSavedEpoch() {
			w.consumer = consumer{id, p.LeaderEpoch(), batchEpoch, values}
		}
		return nil
	})
}

// valuesOf returns all the values of a log that has no gaps, and its last batch's epoch.
func valuesOf(p *partition.Partition) (values []string, lastEpoch int32, _ error) {
	all := record.Offsets(0, p.End())
	records, err := readRecords(p, all)
	if err != nil {
		return nil, 0, err
	}
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	for batch, err := range p.Batches(context.Background(), all) {
		if err != nil {
			return nil, 0, err
		}
		lastEpoch = batch.LeaderEpoch
	}
	return values, lastEpoch, nil
}
