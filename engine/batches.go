package engine

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/fault"
	"topicfs/internal/record"
	"topicfs/internal/settings"
)

// incoming is batches from outside that have been checked, in a buffer of our own.
type incoming struct {
	buf     []byte
	batches []record.Built
	// consumed[i] is how much input there is up to the end of batch i, as a size
	// and as a count of batches. Some input is skipped.
	consumed [][2]int
}

var incomings = sync.Pool{New: func() any { return new(incoming) }}

// admission decides on a checked batch, and may correct it.
type admission func(d *record.Decoder, b record.Batch, c record.Contents) (keep bool, err error)

// take checks batches up to the first that is refused, and returns how much
// input that is.
func (in *incoming) take(raw []byte, admit admission) (consumed [2]int, err error) {
	in.buf, in.batches, in.consumed = in.buf[:0], in.batches[:0], in.consumed[:0]
	var d record.Decoder
	defer d.Release()
	for len(raw) > 0 {
		b, ok := record.Split(raw)
		if !ok {
			return consumed, fault.New(syscall.EINVAL, "it is not a whole Kafka batch")
		}
		contents, err := d.Inspect(b)
		if errors.Is(err, record.ErrInflated) {
			return consumed, fault.New(syscall.EMSGSIZE, "%w", err)
		} else if err != nil {
			return consumed, fault.New(syscall.EINVAL, "%w", err)
		}
		start := len(in.buf)
		in.buf = append(in.buf, b...)
		keep, err := admit(&d, in.buf[start:], contents)
		if !keep {
			in.buf = in.buf[:start]
		}
		if err != nil {
			return consumed, err
		}
		if raw, consumed = raw[len(b):], [2]int{consumed[0] + len(b), consumed[1] + 1}; keep {
			in.batches, in.consumed = append(in.batches, contents.Built), append(in.consumed, consumed)
		}
	}
	return consumed, nil
}

// appendChecked stores the batches of raw that admit keeps, by means of store.
func appendChecked(raw []byte, admit admission, store func([]byte, []record.Built) (int, error)) (size, batches int, err error) {
	in := incomings.Get().(*incoming)
	defer incomings.Put(in)
	consumed, refusal := in.take(raw, admit)
	n, err := store(in.buf, in.batches)
	switch {
	case n == len(in.batches):
		return consumed[0], consumed[1], errors.Join(err, refusal)
	case n == 0:
		return 0, 0, err
	}
	return in.consumed[n-1][0], in.consumed[n-1][1], err
}

// AppendBatches stores Kafka batches in format v2 or v1 as they are, but for
// their offsets. It returns the size and the count of those it has dealt with.
func (p *Partition) AppendBatches(raw []byte) (size, batches int, err error) {
	set, now := p.settings(), p.store.clock.Now().UnixMilli()
	return appendChecked(raw, func(d *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		if err := checkProduced(d, b, c, set, now); err != nil || c.Records == 0 {
			return false, err
		}
		if b.MaxTimestamp() != c.MaxTimestamp {
			b.SetMaxTimestamp(c.MaxTimestamp)
		}
		return true, nil
	}, p.appendNumbering)
}

func checkProduced(d *record.Decoder, b record.Batch, c record.Contents, set *settings.Settings, now int64) error {
	const instead = "copy it through log.replica, or its records through log.jsonl"
	switch {
	case b.Magic() == 0:
		return fault.New(syscall.EINVAL, "it is in format v0, whose offsets cannot be changed; %s", instead)
	case b.Transactional() || b.Control():
		return fault.New(syscall.EINVAL, "it is a transactional or control batch; %s", instead)
	case int64(len(b)) > set.MaxMessageBytes:
		return record.TooLarge(len(b), int(set.MaxMessageBytes))
	case c.Keyless && set.Compact:
		return errNoKey
	}
	if err := d.Relocatable(b); err != nil {
		return fault.New(syscall.EINVAL, "%w", err)
	}
	if err := checkTimestamp(c.MaxTimestamp, now, set); err != nil {
		return fmt.Errorf("a record in it is refused: %w", err)
	}
	return nil
}

func (p *Partition) appendNumbering(buf []byte, batches []record.Built) (stored int, err error) {
	err = p.appendWith(func(set *settings.Settings, now time.Time) (err error) {
		p.number(buf, batches)
		stored, err = p.write(buf, batches, set, now)
		return err
	})
	return stored, err
}
