// Package admit decides which records and batches a topic takes. The rules are
// the same for a local store and for a cluster.
package admit

import (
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

// Records adds records to b, and stops at the first that is refused. Those with no timestamp get stamp.
func Records(b *record.Builder, records []record.Record, set *settings.Settings, stamp int64) error {
	for i := range records {
		r, timestamp := &records[i], stamp
		if r.Key == nil && set.Compact {
			return ErrNoKey
		}
		if len(r.Headers) > record.MaxHeaders {
			return fault.New(syscall.EMSGSIZE, "the record has %d headers, and the limit is %d", len(r.Headers), record.MaxHeaders)
		}
		if r.Stamped || r.Timestamp != 0 {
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
	switch {
	case b.Magic() == 0:
		return fault.Of(ErrKeepsOffsets, "it is in format v0, whose offsets cannot be changed")
	case b.Transactional() || b.Control():
		return fault.Of(ErrKeepsOffsets, "it is a transactional or control batch")
	case int64(len(b)) > set.MaxMessageBytes:
		return record.TooLarge(len(b), int(set.MaxMessageBytes))
	case c.Keyless && set.Compact:
		return ErrNoKey
	}
	if err := d.Relocatable(b); err != nil {
		return fault.New(syscall.EINVAL, "%w", err)
	}
	if err := checkTimestamp(c.MaxTimestamp, now, set); err != nil {
		return fmt.Errorf("a record in it is refused: %w", err)
	}
	if b.MaxTimestamp() != c.MaxTimestamp {
		b.SetMaxTimestamp(c.MaxTimestamp)
	}
	return nil
}

// Produced checks what a producer has sent for one partition, as Next and Batch do. That is one
// v2 batch, or any number of v1 messages.
func Produced(raw []byte, set *settings.Settings, now int64) (batches []record.Built, err error) {
	var d record.Decoder
	defer d.Release()
	for len(raw) > 0 || batches == nil {
		b, contents, err := Next(&d, raw)
		if err == nil {
			err = Batch(&d, b, contents, set, now)
		}
		if err != nil {
			return nil, err
		}
		raw = raw[len(b):]
		isAlone := batches == nil && len(raw) == 0
		if contents.Records != contents.Span || b.Magic() == 2 && (!b.AsProduced() || !isAlone) {
			return nil, fault.New(syscall.EINVAL, "a producer sends one batch for a partition, with a record at each offset and no flags but its codec")
		}
		if b.Magic() == 2 && b.Producer().ID >= 0 && (b.Sequence() < 0 || b.Producer().Epoch < 0) {
			return nil, fault.New(syscall.EINVAL, "the batch has a producer id, but no epoch or no sequence number")
		}
		batches = append(batches, contents.Built)
	}
	return batches, nil
}
