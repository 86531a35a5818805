// Package admit decides which records and batches a topic takes. The rules are
// the same for a local store and for a cluster.
package admit

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

var (
	// ErrNoKey refuses a record that compaction would drop.
	ErrNoKey = fault.New(syscall.EINVAL, "the record has no key, and the topic is compacted")
	// ErrTimestamp refuses a record for its time.
	ErrTimestamp = fault.New(syscall.EINVAL, "the timestamp is out of range")
	// ErrKeepsOffsets refuses a batch that can be stored only under the offsets that it has.
	ErrKeepsOffsets = fault.New(syscall.EINVAL, "the batch cannot be given new offsets")
)

// Records adds records to b, and stops at the first that is refused. Those with no timestamp get stamp,
// and under LogAppendTime all do.
func Records(b *record.Builder, records []record.Record, set *settings.Settings, stamp int64) error {
	for i := range records {
		r, timestamp := &records[i], stamp
		if r.Key == nil && set.Compact {
			return ErrNoKey
		}
		if len(r.Headers) > record.MaxHeaders {
			return fault.New(syscall.EMSGSIZE, "the record has %d headers, and the limit is %d", len(r.Headers), record.MaxHeaders)
		}
		if hasDate := r.Stamped || r.Timestamp != 0; hasDate && !set.LogAppendTime {
			timestamp = r.Timestamp
			if err := checkTimestamp(timestamp, stamp, set); err != nil {
				return err
			}
		}
		if err := b.Add(r, timestamp); err != nil {
			return err
		}
	}
	return nil
}

// Lines is Records for lines, each of which is a value.
func Lines(b *record.Builder, lines []byte, set *settings.Settings, stamp int64) error {
	if set.Compact {
		return ErrNoKey
	}
	return b.AddLines(lines, stamp)
}

func checkTimestamp(timestamp, now int64, set *settings.Settings) error {
	if timestamp < record.NoTimestamp {
		return fault.Of(ErrTimestamp, "the timestamp %d is before 1970", timestamp)
	}
	if timestamp-now > set.TimestampAfterMaxMs {
		return fault.Of(ErrTimestamp, "the timestamp %d is more than message.timestamp.after.max.ms (%d) in the future; timestamps are in milliseconds", timestamp, set.TimestampAfterMaxMs)
	}
	if timestamp != record.NoTimestamp && now-timestamp > set.TimestampBeforeMaxMs {
		return fault.Of(ErrTimestamp, "the timestamp %d is more than message.timestamp.before.max.ms (%d) in the past", timestamp, set.TimestampBeforeMaxMs)
	}
	return nil
}

// Next returns the batch that raw starts with, after checking its CRC and every record in it.
func Next(d *record.Decoder, raw []byte) (record.Batch, record.Contents, error) {
	b, ok := record.Split(raw)
	if !ok {
		return nil, record.Contents{}, fault.New(syscall.EINVAL, "it is not a whole Kafka batch")
	}
	contents, err := d.Inspect(b)
	if errors.Is(err, record.ErrInflated) {
		err = fault.New(syscall.EMSGSIZE, "%w", err)
	} else if err != nil {
		err = fault.New(syscall.EINVAL, "%w", err)
	}
	return b, contents, err
}

// Batch returns why the topic refuses to give new offsets to b, which Next has checked, or nil. It
// corrects the largest timestamp in b's header if that is wrong.
func Batch(d *record.Decoder, b record.Batch, c record.Contents, set *settings.Settings, now int64) error {
	if b.Transactional() {
		return errInTransaction
	}
	return batchOfProducer(d, b, c, set, now)
}

var errInTransaction = fault.Of(ErrKeepsOffsets, "it is a transactional or control batch")

// batchOfProducer is Batch, but takes a transactional batch too.
func batchOfProducer(d *record.Decoder, b record.Batch, c record.Contents, set *settings.Settings, now int64) error {
	switch {
	case b.Magic() == 0:
		return fault.Of(ErrKeepsOffsets, "it is in format v0, whose offsets cannot be changed")
	case b.Control():
		return errInTransaction
	case int64(len(b)) > set.MaxMessageBytes:
		return record.TooLarge(len(b), int(set.MaxMessageBytes))
	case c.Keyless && set.Compact:
		return ErrNoKey
	}
	if err := d.Portable(b); err != nil {
		return fault.New(syscall.EINVAL, "%w", err)
	}
	if limit := set.MaxDecompressedBytes; b.Codec() != record.None && limit < record.MaxSize && int64(d.LargestRecord(b)) > limit {
		return fault.New(syscall.EINVAL, "a record in it is larger than max.decompressed.message.bytes (%d)", limit)
	}
	if c.Records > 0 && !set.LogAppendTime {
		err := cmp.Or(checkTimestamp(c.MaxTimestamp, now, set), checkTimestamp(max(c.Dates.Earliest, record.NoTimestamp), now, set))
		if err != nil {
			return fmt.Errorf("a record in it is refused: %w", err)
		}
	}
	if b.MaxTimestamp() != c.MaxTimestamp {
		b.SetMaxTimestamp(c.MaxTimestamp)
	}
	return nil
}

// Produced checks what a producer has sent for one partition, as Next and Batch do. That is one
// v2 batch, or any number of v1 messages. It returns the bytes to store, which are those that were sent
// unless compression.type asks for another codec.
func Produced(sent []byte, set *settings.Settings, now int64) (_ []byte, batches []record.Built, _ error) {
	raw := sent
	var d record.Decoder
	defer d.Release()
	for len(raw) > 0 || batches == nil {
		b, contents, err := Next(&d, raw)
		if err == nil {
			err = batchOfProducer(&d, b, contents, set, now)
		}
		if err != nil {
			return nil, nil, err
		}
		raw = raw[len(b):]
		isAlone := batches == nil && len(raw) == 0
		if contents.Records != contents.Span || b.Magic() == 2 && (!b.AsProduced() || !isAlone) {
			return nil, nil, fault.New(syscall.EINVAL, "a producer sends one batch for a partition, with a record at each offset and no flags but its codec and that of a transaction")
		}
		if b.Magic() == 2 && b.Producer().ID >= 0 && (b.Sequence() < 0 || b.Producer().Epoch < 0) {
			return nil, nil, fault.New(syscall.EINVAL, "the batch has a producer id, but no epoch or no sequence number")
		}
		batches = append(batches, contents.Built)
	}
	first := record.Batch(sent[:batches[0].Size])
	wanted := Compression(set)
	if set.Compression == "producer" || first.Magic() < 2 || first.Codec() == wanted.Codec {
		return sent, batches, nil
	}
	first, err := d.Recompress(first, wanted)
	if err != nil {
		return nil, nil, fault.New(syscall.EMSGSIZE, "%w", err)
	}
	if int64(len(first)) > set.MaxMessageBytes {
		return nil, nil, record.TooLarge(len(first), int(set.MaxMessageBytes))
	}
	batches[0].Size = len(first)
	return first, batches, nil
}

// Compression returns how a topic compresses the batches that are built for it.
func Compression(set *settings.Settings) record.Compression {
	codec := record.CodecNamed(set.Compression)
	levels := [...]int64{record.Gzip: set.GzipLevel, record.LZ4: set.LZ4Level, record.Zstd: set.ZstdLevel}
	return record.Compression{Codec: codec, Level: int(levels[codec])}
}
