package partition

import (
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// Receipt says where a Kafka client's batch is stored.
type Receipt struct {
	Offset int64
	// Time is the date that the partition has given its records, or record.NoTimestamp if they keep their own.
	// For a batch that was sent again, it is always the stored batch's latest date, as in Kafka.
	Time int64
}

// Produce stores the batches that a Kafka client has sent. If an idempotent producer sends a batch again,
// it is stored only once, and gets the same offset. A transactional batch needs the writer of its own transaction.
func (w Writer) Produce(ctx context.Context, raw []byte) (Receipt, error) {
	p := w.p
	raw, batches, err := admit.Produced(raw, p.dir.Settings(), p.dir.Clock.Now().UnixMilli())
	if err != nil {
		return Receipt{}, err
	}
	first := record.Batch(raw[:batches[0].Size])
	if first.Transactional() != (w.transaction != nil) || w.transaction != nil && first.Producer() != w.transaction.Producer() {
		return Receipt{}, fault.New(syscall.EINVAL, "a transactional batch must come with its own transactional id, and no other batch may")
	}
	receipt, err := w.produce(ctx, raw, batches)
	if err != nil && first.IsIdempotent() && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ECANCELED) && p.producers.isPrepared.Load() {
		p.appender.mu.Lock()
		defer p.appender.mu.Unlock()
		p.producers.noteFailed(first)
	}
	return receipt, err
}

// produce stores a Kafka client's batches, unless they are duplicates or out of order. It takes mu.
func (w Writer) produce(ctx context.Context, raw []byte, batches []record.Built) (receipt Receipt, err error) {
	a := w.p.appender
	first := record.Batch(raw[:batches[0].Size])
	if first.IsIdempotent() {
		if err := a.producers.prepare(ctx); err != nil {
			return receipt, err
		}
	}
	if stored, isDuplicate := a.producers.findDuplicate(first); isDuplicate {
		// A duplicate needs no room from the quota. But its answer promises as much as the original's
		// would have, so it waits for any append under way, and for the sync that the settings ask for.
		if err := a.whileIdle(a.Writable); err != nil {
			return receipt, err
		}
		return Receipt{stored.Offset, stored.Time}, a.syncIfDue(a.dir.Settings())
	}
	err = w.run(needOfBatches(batches), func(set *settings.Settings, now time.Time) error {
		// Another connection may have stored it while this one waited for the lock.
		if stored, isDuplicate := a.producers.findDuplicate(first); isDuplicate {
			receipt = Receipt{stored.Offset, stored.Time}
			return nil
		}
		if err := a.producers.checkSequence(first); err != nil {
			return err
		}
		receipt = Receipt{a.segments.LogEnd(), record.NoTimestamp}
		_, err := a.writeNew(raw, batches, set, now)
		if set.LogAppendTime {
			receipt.Time = first.MaxTimestamp()
		}
		return err
	})
	return receipt, err
}
