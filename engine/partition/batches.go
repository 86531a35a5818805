package partition

import (
	"errors"
	"sync"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// AppendBatches stores Kafka batches in format v2 or v1 as they are, except that they get the next offsets.
// It skips empty ones. It returns the size and the count of those that it has stored or skipped.
func (w Writer) AppendBatches(raw []byte) (size, batches int, err error) {
	a := w.p.appender
	set := a.dir.Settings()
	now := a.dir.Clock.Now().UnixMilli()
	in := checkBatches(raw, func(d *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		if err := admit.Batch(d, b, c, set, now); err != nil {
			return false, err
		}
		clearProducerID(b)
		return c.Records > 0, nil
	})
	defer checkedPool.Put(in)
	var stored int
	err = w.run(needOfBatches(in.batches), func(set *settings.Settings, now time.Time) (err error) {
		stored, err = w.write(in.buf, in.batches, set, now)
		return err
	})
	return in.result(stored, err)
}

// checkedBatches is a copy of a caller's batches, made so that their offsets can be set in place.
// It has the valid batches up to the first that was refused, without those that are to be skipped.
type checkedBatches struct {
	buf     []byte
	batches []record.Built
	ends    []inputPosition // where each of batches ends in the caller's input
	end     inputPosition   // where checking stopped
	refusal error           // why it stopped there, or nil if that is the end of the input
}

// inputPosition says how many bytes and batches of a caller's input lie before some point.
type inputPosition struct{ size, batches int }

var checkedPool = sync.Pool{New: func() any { return new(checkedBatches) }}

// batchFilter says whether to store or skip a well-formed batch, or refuses it with an error. It may change the batch.
type batchFilter func(d *record.Decoder, b record.Batch, c record.Contents) (keep bool, err error)

// checkBatches checks and copies the batches of raw. The caller must put the result back into checkedPool.
func checkBatches(raw []byte, filter batchFilter) *checkedBatches {
	in := checkedPool.Get().(*checkedBatches)
	*in = checkedBatches{buf: in.buf[:0], batches: in.batches[:0], ends: in.ends[:0]}
	var d record.Decoder
	defer d.Release()
	for in.end.size < len(raw) && in.refusal == nil {
		in.refusal = in.addFirst(&d, raw[in.end.size:], filter)
	}
	return in
}

// addFirst checks the first batch of raw, and copies it unless the filter skips or refuses it.
func (in *checkedBatches) addFirst(d *record.Decoder, raw []byte, filter batchFilter) error {
	b, contents, err := admit.Next(d, raw)
	if err != nil {
		return err
	}
	grown := append(in.buf, b...)
	keep, err := filter(d, grown[len(in.buf):], contents)
	if err != nil {
		return err
	}
	in.end.size += len(b)
	in.end.batches++
	if keep {
		in.buf = grown
		in.batches = append(in.batches, contents.Built)
		in.ends = append(in.ends, in.end)
	}
	return nil
}

// result turns the number of checked batches that were stored, and the write's error, into how much of
// the caller's input has been dealt with. A refusal is returned only if all before it was stored.
func (in *checkedBatches) result(stored int, writeErr error) (size, batches int, err error) {
	switch stored {
	case len(in.batches):
		return in.end.size, in.end.batches, errors.Join(writeErr, in.refusal)
	case 0:
		return 0, 0, writeErr
	}
	return in.ends[stored-1].size, in.ends[stored-1].batches, writeErr
}
