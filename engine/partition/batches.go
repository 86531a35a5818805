package partition

import (
	"errors"
	"sync"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// checkedBatches is a copy of a caller's batches, which can be given their offsets in
// place. It belongs to the one append that has taken it from checkedPool.
type checkedBatches struct {
	buf     []byte
	batches []record.Built
	// consumed[i] is how much of the input there is up to the end of batches[i], in bytes
	// and in batches. It also counts the batches that were not kept.
	consumed [][2]int
}

var checkedPool = sync.Pool{New: func() any { return new(checkedBatches) }}

// admission says whether to keep a sound batch, or refuses it. It may change the batch.
type admission func(d *record.Decoder, b record.Batch, c record.Contents) (keep bool, err error)

// take checks and copies the batches of raw, up to the first that is refused. It returns
// how much of raw it got through, in bytes and in batches.
func (in *checkedBatches) take(raw []byte, decide admission) (consumed [2]int, err error) {
	in.buf, in.batches, in.consumed = in.buf[:0], in.batches[:0], in.consumed[:0]
	var d record.Decoder
	defer d.Release()
	for len(raw) > 0 {
		b, contents, err := admit.Next(&d, raw)
		if err != nil {
			return consumed, err
		}
		start := len(in.buf)
		in.buf = append(in.buf, b...)
		keep, err := decide(&d, in.buf[start:], contents)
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

// appendChecked passes the batches of raw that decide keeps to store, which says how many
// it stored. It returns how much of raw has been stored or skipped.
func appendChecked(raw []byte, decide admission, store func([]byte, []record.Built) (int, error)) (size, batches int, err error) {
	in := checkedPool.Get().(*checkedBatches)
	defer checkedPool.Put(in)
	consumed, refusal := in.take(raw, decide)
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
func (w Writer) AppendBatches(raw []byte) (size, batches int, err error) {
	set, now := w.p.dir.Settings(), w.p.dir.Clock.Now().UnixMilli()
	return appendChecked(raw, func(d *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		err := admit.Batch(d, b, c, set, now)
		disown(b)
		return err == nil && c.Records > 0, err
	}, func(buf []byte, batches []record.Built) (stored int, err error) {
		err = w.p.appender.runAppend(needOfBatches(batches), w.observer, func(set *settings.Settings, now time.Time) (err error) {
			w.p.appender.assignOffsets(buf, batches)
			stored, err = w.p.appender.write(buf, batches, set, now)
			return err
		})
		return stored, err
	})
}
