package cluster

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/ingest"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// batchSize is near the largest batch that Kafka takes by default, because each batch costs a round trip.
const batchSize = 1_000_000

var builders = sync.Pool{New: func() any { return new(record.Builder) }}

// appender appends to a partition through one producer, which is the partition's own or a transaction's.
type appender struct {
	*remotePartition
	producer *producer
}

func (p *remotePartition) plainAppender() appender { return appender{p, &p.plainProducer} }

func (p *remotePartition) settings() settings.Settings {
	set, _ := p.topic.currentSettings() // On an error these are the last known settings, or unknownSettings.
	return set
}

func (p *remotePartition) MaxRecordBytes() int { return int(p.settings().MaxMessageBytes) }

// Multiline keeps joined lines within every limit by which a broker refuses a batch. It also keeps them
// within batchSize, since the account may not be allowed to read those limits.
func (p *remotePartition) Multiline() (start *regexp.Regexp, maxBatch int) {
	start = p.topic.multilineStart()
	if start == nil {
		return nil, 0
	}
	set := p.settings()
	return start, int(min(batchSize, set.MaxMessageBytes, set.SegmentBytes, set.MaxDecompressedBytes))
}

func (p appender) Append(records ...record.Record) (int, error) {
	stored, err := p.send(func(b *record.Builder, set *settings.Settings, stamp int64, done record.Tally) error {
		return admit.Records(b, records[done.Records:], set, stamp)
	})
	return int(stored.Records), err
}

func (p appender) AppendLines(lines []byte) (size, records int, err error) {
	stored, err := p.send(func(b *record.Builder, set *settings.Settings, stamp int64, done record.Tally) error {
		return admit.Lines(b, lines[done.ValueBytes+done.Records:], set, stamp)
	})
	return int(stored.ValueBytes + stored.Records), int(stored.Records), err
}

// CheckAppend returns the error that the topic's settings or a known outage would give Append. The cluster
// may still refuse the records for other reasons.
func (p *remotePartition) CheckAppend(records ...record.Record) error {
	set := p.settings()
	b := builders.Get().(*record.Builder)
	defer builders.Put(b)
	b.Reset(record.Limits{Max: int(set.MaxMessageBytes)})
	if err := p.topic.checkExists(); err != nil {
		return err
	}
	if err := admit.Records(b, records, &set, time.Now().UnixMilli()); err != nil {
		return err
	}
	if down := p.c.unreachable(); down != nil {
		return fault.New(syscall.EIO, "it cannot be stored now: %w", down)
	}
	return nil
}

// encoder adds a write's records to a builder. It skips the first ones, which done counts, since they are
// stored already.
type encoder func(b *record.Builder, set *settings.Settings, stamp int64, done record.Tally) error

// send produces the records that encode gives. If encode refuses one, send still produces those before it,
// and then returns the refusal. If the cluster finds a batch too large, send cuts the rest smaller.
func (p appender) send(encode encoder) (stored record.Tally, err error) {
	set := p.settings()
	b := builders.Get().(*record.Builder)
	pr := p.producer
	defer builders.Put(b)
	var end int64
	defer func() { p.noteWritten(end) }()
	pr.mu.Lock()
	defer pr.mu.Unlock()
	pr.lastStamp = max(pr.lastStamp, time.Now().UnixMilli())
	for {
		target := int(min(batchSize, set.SegmentBytes))
		if time.Since(pr.refusedAt) < time.Minute {
			target = min(target, pr.smallTarget)
		}
		compression := admit.Compression(&set)
		b.Reset(record.Limits{Target: target, Max: int(set.MaxMessageBytes), Codec: compression.Codec, Level: compression.Level})
		refusal := encode(b, &set, pr.lastStamp, stored)
		buf, built := b.Finish()
		batches := make([]record.Batch, len(built))
		for i, batch := range built {
			batches[i], buf = buf[:batch.Size], buf[batch.Size:]
		}
		count, after, err := p.produce(batches...)
		end = max(end, after)
		for _, batch := range built[:count] {
			stored.Records += batch.Records
			stored.ValueBytes += batch.ValueBytes
		}
		if !errors.Is(err, syscall.EMSGSIZE) || built[count].Records == 1 {
			return stored, cmp.Or(err, refusal)
		}
		pr.smallTarget = min(target, built[count].Size) / 2
		pr.refusedAt = time.Now()
	}
}

// AppendBatches sends each batch as it is, still compressed. It encodes the records anew if the batch is
// in format v1, has gaps in its offsets, or has flags that only a broker sets.
func (p appender) AppendBatches(raw []byte) (size, count int, err error) {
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

func (p appender) sendBatch(d *record.Decoder, b record.Batch, contents record.Contents) error {
	if !b.AsProduced() || contents.Records != contents.Span {
		_, err := p.send(func(builder *record.Builder, _ *settings.Settings, _ int64, done record.Tally) (err error) {
			var r record.Record
			for d.Reset(b); err == nil && d.Next(&r); done.Records-- {
				if done.Records <= 0 {
					err = builder.Add(&r, r.Timestamp)
				}
			}
			if err != nil {
				return err
			}
			return d.Err()
		})
		return err
	}
	b.SetLastOffset(contents.Span - 1)
	p.producer.mu.Lock()
	_, end, err := p.produce(b)
	p.producer.mu.Unlock()
	p.noteWritten(end)
	return err
}

// observed announces each append before it is sent. If the worker then dies, the next one cannot learn
// whether the cluster stored it, and reports the outcome as unknown.
type observed struct {
	appender
	observer ingest.Observer
}

func (p *remotePartition) WithObserver(o ingest.Observer) ingest.Sink {
	return observed{p.plainAppender(), o}
}

func (p observed) Append(records ...record.Record) (int, error) {
	p.observer.Begin(ingest.Remote)
	return p.appender.Append(records...)
}

func (p observed) AppendLines(lines []byte) (size, records int, err error) {
	p.observer.Begin(ingest.Remote)
	return p.appender.AppendLines(lines)
}

func (p observed) AppendBatches(raw []byte) (size, count int, err error) {
	p.observer.Begin(ingest.Remote)
	return p.appender.AppendBatches(raw)
}
