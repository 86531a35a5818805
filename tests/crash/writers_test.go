package crash

import (
	"context"
	"errors"
	"slices"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

// These writers send again what they have no answer to, and it must then be stored once.

type conditionalAppend struct {
	from    int64
	records []record.Record
}

func (c conditionalAppend) isCutAt(end int64) bool {
	return c.from < end && end < c.from+int64(len(c.records))
}

// allOrNone runs a write that does not say how much it has stored. It may have, even if it fails.
func allOrNone(p *partition.Partition, records []record.Record, write func() error) func() (int, error) {
	return func() (int, error) {
		end := p.LogEnd()
		err := write()
		if err != nil && p.LogEnd() == end {
			return 0, err
		}
		return len(records), err
	}
}

// writeAtEnd appends a record for each key to events/0, on condition that its end has not moved.
func (w *world) writeAtEnd(keys string) {
	w.with(events, func(p *partition.Partition, log *log) error {
		if err := failure(p); err != nil {
			return err
		}
		log.conditional = conditionalAppend{from: p.LogEnd(), records: w.newRecords(keys, usualValueSize)}
		return w.tryConditional(p, log)
	})
}

func (w *world) tryConditional(p *partition.Partition, log *log) error {
	c := log.conditional
	err := w.appending(p, log, c.records, allOrNone(p, c.records, func() error { return p.AppendAt(c.from, c.records...) }))
	if log.tried == c.from { // other records may take those offsets
		log.conditional = conditionalAppend{}
	}
	return err
}

func (w *world) repeatConditional(path string) {
	w.with(path, func(p *partition.Partition, log *log) error {
		c := log.conditional
		if c.records == nil {
			return nil
		}
		if p.LogEnd() == c.from {
			return w.tryConditional(p, log)
		}
		if p.LogEnd() < c.from { // the records before it were lost too
			log.conditional = conditionalAppend{}
		}
		if err := p.AppendAt(c.from, c.records...); !errors.Is(err, partition.ErrEndMoved) {
			w.breaks("%s ends at %d, and an append at %d gives %v", path, p.LogEnd(), c.from, err)
		}
		return nil
	})
}

// produce has the producer of events/0 send a new batch, behind all its earlier ones. A producer may
// have five under way, so a scenario makes no more.
func (w *world) produce(keys string) {
	log := w.log(events)
	b := wiretest.Batch{Producer: wiretest.FirstProducer, Records: w.newRecords(keys, usualValueSize)}
	for _, earlier := range log.produced {
		b.Sequence += int32(len(earlier.Records))
	}
	log.produced = append(slices.Clip(log.produced), b)
	w.produceAgain(events)
}

func (w *world) produceAgain(path string) {
	w.with(path, func(p *partition.Partition, log *log) error {
		for _, b := range log.produced {
			if err := w.send(p, log, b); err != nil {
				return err
			}
		}
		return nil
	})
}

// send requires that a batch is stored unless the log has it, and that the answer says where it is.
func (w *world) send(p *partition.Partition, log *log, b wiretest.Batch) error {
	want, missing := p.LogEnd(), b.Records
	for _, offset := range log.offsets(0, p.LogEnd()) {
		if log.entries[offset].value == string(b.Records[0].Value) {
			want, missing = offset, nil
		}
	}
	return w.appending(p, log, missing, allOrNone(p, missing, func() error {
		receipt, err := p.Produce(context.Background(), b.Encode())
		if err == nil && receipt.Offset != want {
			w.breaks("the batch with sequence %d is told offset %d, not %d", b.Sequence, receipt.Offset, want)
		}
		return err
	}))
}
