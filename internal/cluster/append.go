package cluster

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/admit"
	"topicfs/internal/fault"
	"topicfs/internal/record"
	"topicfs/internal/settings"
)

// batchSize is as large as Kafka takes by default, since each batch costs a round trip.
const batchSize = 1_000_000

var builders = sync.Pool{New: func() any { return new(record.Builder) }}

func (p *partition) settings() settings.Settings {
	set, _ := p.topic.currentSettings() // a write that follows meets the same error
	return set
}

func (p *partition) MaxRecordBytes() int { return int(p.settings().MaxMessageBytes) }

func (p *partition) Append(records ...record.Record) (int, error) {
	stored, err := p.send(func(b *record.Builder, set *settings.Settings, stamp int64) error {
		return admit.Records(b, records, set, stamp)
	})
	return int(stored.Records), err
}

func (p *partition) AppendLines(lines []byte) (size, records int, err error) {
	stored, err := p.send(func(b *record.Builder, set *settings.Settings, stamp int64) error {
		return admit.Lines(b, lines, set, stamp)
	})
	return int(stored.ValueBytes + stored.Records), int(stored.Records), err
}

// CheckAppend foresees the topic's rules and an outage. Only sending the records
// would tell the rest.
func (p *partition) CheckAppend(records ...record.Record) error {
	set, b := p.settings(), builders.Get().(*record.Builder)
	defer builders.Put(b)
	b.Reset(record.Limits{Max: int(set.MaxMessageBytes)})
	if err := cmp.Or(p.topic.present(), admit.Records(b, records, &set, time.Now().UnixMilli())); err != nil {
		return err
	}
	if down := p.c.unreachable(); down != nil {
		return fault.New(syscall.EIO, "it cannot be stored now: %w", down)
	}
	return nil
}

// send produces what encode adds, up to any record that it refuses.
func (p *partition) send(encode func(*record.Builder, *settings.Settings, int64) error) (stored record.Tally, err error) {
	set, b := p.settings(), builders.Get().(*record.Builder)
	defer builders.Put(b)
	var end int64
	defer func() { p.awaitOwn(end) }()
	p.producer.mu.Lock()
	defer p.producer.mu.Unlock()
	p.producer.lastStamp = max(p.producer.lastStamp, time.Now().UnixMilli())
	b.Reset(record.Limits{Target: int(min(batchSize, set.SegmentBytes)), Max: int(set.MaxMessageBytes), Codec: record.CodecNamed(set.Compression)})
	refusal := encode(b, &set, p.producer.lastStamp)
	buf, batches := b.Finish()
	for _, batch := range batches {
		after, err := p.produce(buf[:batch.Size])
		if err != nil {
			return stored, err
		}
		end, buf = after, buf[batch.Size:]
		stored.Records += batch.Records
		stored.ValueBytes += batch.ValueBytes
	}
	return stored, refusal
}

// AppendBatches sends a batch still compressed, unless it is one that a broker
// takes only as records: in format v1, or marked by a broker's own work.
func (p *partition) AppendBatches(raw []byte) (size, count int, err error) {
	set := p.settings()
	var d record.Decoder
	defer d.Release()
	for size < len(raw) {
		b, contents, err := admit.Next(&d, raw[size:])
		if err == nil {
			b = bytes.Clone(b)
			err = admit.Batch(&d, b, contents, &set, time.Now().UnixMilli())
		}
		if err == nil && contents.Records > 0 {
			err = p.sendBatch(&d, b, contents)
		}
		if err != nil {
			return size, count, err
		}
		size, count = size+len(b), count+1
	}
	return size, count, nil
}

func (p *partition) sendBatch(d *record.Decoder, b record.Batch, contents record.Contents) error {
	if !b.AsProduced() || contents.Records != contents.Span {
		_, err := p.send(func(builder *record.Builder, _ *settings.Settings, _ int64) (err error) {
			var r record.Record
			for d.Reset(b); err == nil && d.Next(&r); {
				err = builder.Add(&r, r.Timestamp)
			}
			return cmp.Or(err, d.Err())
		})
		return err
	}
	b.SetLastOffset(contents.Span - 1)
	p.producer.mu.Lock()
	end, err := p.produce(b)
	p.producer.mu.Unlock()
	p.awaitOwn(end)
	return err
}

// awaitOwn lets a writer read its records through files that are open already.
// The records are safe, so a replica that lags is no failure of the write.
func (p *partition) awaitOwn(end int64) {
	p.c.mu.Lock()
	r := p.replica
	p.c.mu.Unlock()
	if r == nil || end <= 0 {
		return
	}
	ctx, cancel := context.WithTimeout(p.c.ctx, requestTimeout)
	defer cancel()
	if err := r.await(ctx, end, -1); err != nil {
		p.warnStale(err)
	}
}
